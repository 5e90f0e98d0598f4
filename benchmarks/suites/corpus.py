"""Seeded texts of any number, whose vocabulary keeps growing as a language's does."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# These are about the figures of the IMDB reviews.
USUAL_ROWS = 25_000
_MEAN_WORDS = 230
# The share of words whose rank is above r is (1 + r / head) ** -tail: the Zipf-Mandelbrot law.
_HEAD, _TAIL = 20, 0.6
_TOPICAL_SHARE = 0.1
_ROWS_IN_A_BATCH = 5000


def corpus(n_rows: int, n_classes: int = 2) -> pa.Table:
    """The columns `label` and `text`. Words are numbers of four digits or more."""
    rng = np.random.default_rng(0)
    sizes = np.diff([*range(0, n_rows, _ROWS_IN_A_BATCH), n_rows])
    return pa.concat_tables(_batch(rng, size, n_classes) for size in sizes)


def write_tsv(table: pa.Table, path: Path) -> Path:
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none"))
    return path


def _batch(rng: np.random.Generator, n_rows: int, n_classes: int) -> pa.Table:
    labels = rng.integers(n_classes, size=n_rows)
    lengths = 1 + rng.gamma(3, _MEAN_WORDS / 3, n_rows).astype(np.int32)
    ranks = np.minimum(_HEAD * rng.pareto(_TAIL, lengths.sum()), 1e12).astype(np.int64)
    # Each class has a taste for the ranks that leave its number as their remainder.
    favoured = ranks - ranks % n_classes + np.repeat(labels, lengths)
    words = pa.array(1000 + np.where(rng.random(len(ranks)) < _TOPICAL_SHARE, favoured, ranks)).cast(pa.string())
    texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), words), " ")
    return pa.table({"label": labels, "text": texts})
