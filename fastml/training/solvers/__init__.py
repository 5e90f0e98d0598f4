"""The solvers that `train` can be given. Each fits one fold at a time, and `cross_fit` calls it."""
