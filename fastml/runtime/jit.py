"""The Numba options and decorators that all compiled code uses.

Kernels release the GIL and never allocate: their callers pass in every buffer. That lets them run without Numba's
runtime, whose atomic reference counts would otherwise end up in the hot loops and cause contention between threads.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.extending import overload, register_jitable
from numpy import uint64

from fastml.runtime.jit_cache import PackageCache

P = ParamSpec("P")
R = TypeVar("R")

# Constants for unsigned arithmetic, since Numba promotes a uint64 and a signed integer to float64.
ONE = uint64(1)
HIGH_SHIFT, LOW_MASK = uint64(32), uint64(2**32 - 1)  # The shift and the mask that split a uint64 in two.
GOLDEN_RATIO = uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, the multiplier of Fibonacci hashing.

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},  # Enough to vectorise sums; the other flags would break tests for NaN.
    "no_cfunc_wrapper": True,
}
_INLINED: Any = _OPTIONS | {"forceinline": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on its first call from Python, and keep the result on disk."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = PackageCache(function)
    # This hook would import every package that extends Numba, such as `sparse`. Kernels take none of their types.
    dispatcher._compilation_chain_init_hook = lambda: None
    return cast(Callable[P, R], dispatcher)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call `function`, inlined. Called from Python, it stays plain Python."""
    return register_jitable(**_INLINED)(function)


def generic(name: str) -> Callable[..., Any]:
    """A function that calls the method `name` of its first argument, a NamedTuple, in Python or in a kernel.

    Kernels are specialised by the class's name, so such names must be unique in the package.
    """

    def call(self: Any, *args: Any) -> Any:
        return getattr(self, name)(*args)

    overload(call, jit_options=_INLINED, strict=False)(lambda self, *args: getattr(self.instance_class, name))
    return call
