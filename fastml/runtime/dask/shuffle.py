"""An all-to-all shuffle of partitions."""

from collections.abc import Callable, Sequence
from typing import Any

from fastml.runtime.executor import Executor, Remote
from fastml.runtime.threads import even_slices

MAX_FAN_OUT = 32  # The pieces that one task splits a partition into.


def shuffle(
    executor: Executor,
    parts: Sequence[Remote],
    outputs: range,
    split: Callable[..., Any],
    join: Callable[..., Any],
    *shared: Any,
) -> list[Remote]:
    """Redistribute `parts` into one new partition for each of `outputs`.

    `split(part, number, buckets, *shared)` returns one piece for each bucket, a range of outputs. `join` concatenates
    pieces. Many outputs take several stages, so that the number of tasks is not quadratic in them. Unlike Dask's own
    shuffle, this one keeps the pieces in order.
    """
    fan_out = _fan_out(len(outputs))
    buckets = [outputs[some] for some in even_slices(len(outputs), fan_out)]
    cuts = [executor.items(executor.submit(split, part, k, buckets, *shared), fan_out) for k, part in enumerate(parts)]
    shuffled = []
    for bucket, pieces in zip(buckets, zip(*cuts, strict=True), strict=True):
        if len(bucket) == 1:
            shuffled.append(executor.reduce(join, pieces, fan_in=4 * MAX_FAN_OUT))
        else:
            joined = [executor.submit(join, *pieces[at : at + fan_out]) for at in range(0, len(pieces), fan_out)]
            shuffled += shuffle(executor, joined, bucket, split, join, *shared)
    return shuffled


def _fan_out(n_outputs: int) -> int:
    """The smallest fan-out that needs no more stages than `MAX_FAN_OUT` does."""
    n_stages = next(n for n in range(1, 64) if MAX_FAN_OUT**n >= n_outputs)
    return next(n for n in range(1, MAX_FAN_OUT + 1) if n**n_stages >= n_outputs)
