"""Seeded texts of any number, whose vocabulary keeps growing as a language's does."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# These are about the figures of the IMDB reviews.
USUAL_ROWS = 25_000
_MEAN_WORDS = 230
# The share of words whose rank is above r is (1 + r / head) ** -tail: the Zipf-Mandelbrot law.
_HEAD, _TAIL = 20, 0.6
_WORDS_IN_A_BATCH = 2**20
_SCHEMA = pa.schema({"label": pa.int64(), "text": pa.string()})


class Kind(NamedTuple):
    n_classes: int = 2
    mean_words: int = _MEAN_WORDS
    topical_share: float = 0.1
    unevenness: float = 0.0  # The share of class c goes with (1 + c) ** -unevenness.


SHORT_AND_UNEVEN = Kind(n_classes=120, mean_words=12, topical_share=0.3, unevenness=1.5)


def corpus(n_rows: int, n_classes: int = 2) -> pa.Table:
    """The columns `label` and `text`. Words are numbers of four digits or more."""
    return pa.concat_tables(batches(n_rows, Kind(n_classes)))


def batches(n_rows: int, kind: Kind, seed: int = 0, *, is_sorted: bool = False) -> Iterator[pa.Table]:
    rng, shares = np.random.default_rng(seed), (1.0 + np.arange(kind.n_classes)) ** -kind.unevenness
    labels = rng.choice(kind.n_classes, n_rows, p=shares / shares.sum())
    step = _WORDS_IN_A_BATCH // kind.mean_words
    for part in np.split(np.sort(labels) if is_sorted else labels, range(step, n_rows, step)):
        yield _batch(rng, part, kind)


def write_tsv(tables: pa.Table | Iterable[pa.Table], path: Path) -> Path:
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
    with pyarrow.csv.CSVWriter(path, _SCHEMA, write_options=options) as writer:
        for table in [tables] if isinstance(tables, pa.Table) else tables:
            writer.write_table(table)
    return path


def _batch(rng: np.random.Generator, labels: np.ndarray, kind: Kind) -> pa.Table:
    lengths = 1 + rng.gamma(3, kind.mean_words / 3, len(labels)).astype(np.int32)
    ranks = np.minimum(_HEAD * rng.pareto(_TAIL, lengths.sum()), 1e12).astype(np.int64)
    # Each class has a taste for the ranks that leave its number as their remainder.
    favoured = ranks - ranks % kind.n_classes + np.repeat(labels, lengths)
    words = pa.array(1000 + np.where(rng.random(len(ranks)) < kind.topical_share, favoured, ranks)).cast(pa.string())
    texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), words), " ")
    return pa.table([labels, texts], _SCHEMA.names)
