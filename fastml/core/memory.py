"""How much memory the machine has, and whether a result will fit in it."""

import os
from contextlib import suppress
from pathlib import Path

from fastml.core.errors import TooLargeError
from fastml.runtime.arrays import Array as Array  # Custom estimators import it from here.

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEFAULT_BYTES = 8 * 10**9  # Where the system cannot be asked.
_MIN_CHECKED_BYTES, _USABLE_FRACTION = 2**26, 0.8


def installed_bytes() -> int:
    """The memory of the machine, or of the container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _DEFAULT_BYTES]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is missing, or says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_fits(n_bytes: int, what: str, remedy: str) -> None:
    """Raise before allocating too much: an overcommitting system would grant it and kill the process later."""
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > _USABLE_FRACTION * (installed := installed_bytes()):
        raise TooLargeError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, and this machine has {installed / 1e9:,.1f} GB. {remedy}"
        )
