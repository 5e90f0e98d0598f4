"""How code is compiled and where it runs: the JIT policy and its cache, SIMD, threads and executors."""
