"""The partitions of Dask series and frames as arrivals."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.distributed.cluster import Cluster, Remote
from fastml.distributed.collections import block_weights, check_aligned, in_partition
from fastml.io.strings import string_array
from fastml.text.on_dask.arrivals import Arrival, Arrivals, Receipt, arrival_of
from fastml.text.on_dask.label_lists import with_lists_restored
from fastml.text.reader import TextReader

Targets = Callable[[Any, int], Labels | Array]


def choose_reader(
    cluster: Cluster, parts: list[tuple[Remote, ...]], new_reader: Callable[..., TextReader]
) -> TextReader:
    """The first partition that has rows settles the columns."""
    for X, y, *_ in parts:
        if reader := cluster.result(cluster.submit(_reader, new_reader, X, y)):
            return reader
    raise ValueError("Training needs rows, but the data has no rows.")


def _reader(new_reader: Callable[..., TextReader], X: Any, y: Any) -> TextReader | None:
    return new_reader(X, y) if len(X) else None


def read_partitions(
    cluster: Cluster, parts: list[tuple[Remote, ...]], reader: TextReader, targets: Targets, arrivals: Arrivals
) -> None:
    """Fill `arrivals`. `parts` is emptied, so that each is freed once it is read."""
    reading = [cluster.submit(in_partition, at, _read, reader, targets, *part) for at, part in enumerate(parts)]
    started, kinds = [cluster.items(both, 2) for both in reading], set()
    parts.clear()
    for arrival, remote in started:
        receipt = cluster.result(remote)
        arrivals.add(arrival, receipt)
        kinds |= {(receipt.has_sets, isinstance(name, str)) for name in receipt.names[:1]}
        if len(kinds) > 1:
            raise ValueError("The partitions of y differ in kind. Make all labels strings or numbers, or all lists.")


def _read(reader: TextReader, targets: Targets, X: Any, y: Any, weights: Any = None) -> tuple[Arrival | None, Receipt]:
    if not len(X) and not len(y):
        return arrival_of([])
    check_aligned(X, y=y, sample_weight=weights)
    blocks, own = reader.blocks(X, 1), targets(with_lists_restored(y), len(X))
    weights = None if weights is None else block_weights(weights, len(X))

    def batches() -> Iterator[Any]:
        start = 0
        for block, size in blocks:
            rows, start = slice(start, start + size), start + size
            columns = [*map(_large_strings, block[: reader.n_texts]), *block[reader.n_texts :]]
            part = own.between(rows.start, rows.stop) if isinstance(own, Labels) else own[rows]
            yield columns, part, None if weights is None else weights[rows]

    return arrival_of(batches())


def _large_strings(texts: Any) -> pa.Array:
    return string_array(texts) if isinstance(texts, list) else texts.cast(pa.large_string())
