"""An all-to-all shuffle of partitions."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from fastml.runtime.executor import Executor, Remote

MAX_WAYS = 32


def shuffle(
    executor: Executor,
    parts: Sequence[Remote],
    outputs: range,
    split: Callable[..., Any],
    join: Callable[..., Any],
    *shared: Any,
) -> list[Remote]:
    """One new partition for each of `outputs`.

    `split(part, number, ways, *shared)` cuts a partition into a piece for each range of outputs, and `join` makes one
    partition of some pieces. Many outputs are reached in stages, so that the tasks do not grow with their square.
    Unlike Dask's own shuffle, this keeps the pieces in order.
    """
    n_ways = _n_ways(len(outputs))
    ways = [outputs[first:last] for first, last in pairwise(k * len(outputs) // n_ways for k in range(n_ways + 1))]
    cuts = [executor.items(executor.submit(split, part, at, ways, *shared), n_ways) for at, part in enumerate(parts)]
    shuffled = []
    for way, pieces in zip(ways, zip(*cuts, strict=True), strict=True):
        if len(way) == 1:
            shuffled.append(executor.reduce(join, pieces, fan_in=4 * MAX_WAYS))
        else:
            joined = [executor.submit(join, *pieces[first : first + n_ways]) for first in range(0, len(pieces), n_ways)]
            shuffled += shuffle(executor, joined, way, split, join, *shared)
    return shuffled


def _n_ways(n_outputs: int) -> int:
    """The fewest that need no more stages than the most would."""
    n_stages = next(n for n in range(1, 64) if MAX_WAYS**n >= n_outputs)
    return next(n for n in range(1, MAX_WAYS + 1) if n**n_stages >= n_outputs)
