"""How much memory training may take, and for what."""

import re
from typing import NamedTuple

from fastml.core.memory import installed_bytes
from fastml.core.parameters import NONE, Rule, whole

_SIZE_WITH_UNIT = re.compile(r" *(\d{1,15}(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?)b?|b) *", re.IGNORECASE)
# Python, NumPy, Arrow, Numba with its compiler, the blocks that are being read, and what malloc holds back.
_PROCESS = 500 * 10**6
_BUDGET_FOR_A_THREAD = 150 * 10**6  # Its buffers are then a small share of the whole.
_SMALLEST_PIECE, _LARGEST_PIECE = 16 * 10**6, 256 * 10**6
# A smaller budget would quietly cost accuracy.
_LEAST_FOR_LEARNING = 128 * 10**6
_LARGEST_MODEL = 400 * 10**6


def bytes_in(size: str | int) -> int:
    """The bytes in a size such as "1GB" or "1.5 GiB", or 0 if it is no size."""
    if not isinstance(size, str):
        return int(size)
    if not (match := _SIZE_WITH_UNIT.fullmatch(size)):
        return 0
    number, prefix, is_binary = match.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))


SIZE = NONE | Rule('a size such as "2GB"', lambda x: isinstance(x, str) and bytes_in(x) > 0) | whole(1)


class Budget(NamedTuple):
    """Shares of the memory, in bytes."""

    rows: int  # Rows that would take more go to disk.
    piece: int  # Of those, this much is written or read at a time.
    total: int  # For the rows, and for all that grows with the columns or the outputs.
    model: int  # The finished model.

    @property
    def most_threads(self) -> int:
        return max(self.total // _BUDGET_FOR_A_THREAD, 2)

    def learning(self, footprint: int) -> int:
        """What is left beside rows of this size. If they are on disk, three pieces are in memory at most."""
        return max(self.total - (footprint if footprint <= self.rows else 3 * self.piece), _LEAST_FOR_LEARNING)


def budget_for(memory: str | int | None) -> Budget:
    """None is half of what the machine, or the container, has."""
    allowed = installed_bytes() // 2 if memory is None else bytes_in(memory)
    total = max(allowed - _PROCESS, allowed // 4)
    piece = min(max(total // 10, _SMALLEST_PIECE), _LARGEST_PIECE)
    return Budget(total // 2, piece, total, min(max(total, _LEAST_FOR_LEARNING) * 3 // 8, _LARGEST_MODEL))
