"""How much memory training may take, and for what."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastml.core.parameters import NONE, Rule, whole

_SIZE = re.compile(r" *(\d{1,15}(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?)b?|b) *", re.IGNORECASE)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_MACHINE = 8 * 10**9
# Python, NumPy, Arrow, Numba with its compiler, and the blocks that are being read.
_PROCESS = 400 * 10**6
_SMALLEST_PIECE, _LARGEST_PIECE = 16 * 10**6, 256 * 10**6
# A smaller budget would quietly cost accuracy.
_LEAST_FOR_LEARNING = 128 * 10**6
_LARGEST_MODEL = 400 * 10**6


def bytes_in(size: str | int) -> int:
    """The bytes in a size such as "1GB" or "1.5 GiB", or 0 if it is no size."""
    if not isinstance(size, str):
        return int(size)
    if not (match := _SIZE.fullmatch(size)):
        return 0
    number, prefix, is_binary = match.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))


MEMORY = NONE | Rule('a size such as "2GB"', lambda x: isinstance(x, str) and bytes_in(x) > 0) | whole(1)


class Budget(NamedTuple):
    """Shares of the memory, in bytes."""

    rows: int  # Rows that would take more go to disk.
    piece: int  # Of those, this much is written or read at a time.
    learning: int  # For all that grows with the columns or the outputs.
    model: int  # The finished model, which is part of that.


def budget_for(memory: str | int | None) -> Budget:
    """None is half of what the machine, or the container, has."""
    total = _installed() // 2 if memory is None else bytes_in(memory)
    half = max(total - _PROCESS, total // 4) // 2
    learning = max(half, _LEAST_FOR_LEARNING)
    piece = min(max(half // 5, _SMALLEST_PIECE), _LARGEST_PIECE)
    return Budget(half, piece, learning, min(learning // 3, _LARGEST_MODEL))


def _installed() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _ASSUMED_MACHINE]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is missing, or says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)
