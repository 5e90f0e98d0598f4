"""Using a model in each way that compiles something of its own. `warmup` runs this as a program."""

import io
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastml.core.model_file import load
from fastml.features.counting import Counts
from fastml.io.arrow_arrays import string_array
from fastml.io.column_spec import ColumnSpec
from fastml.io.writers import PlainLines
from fastml.runtime.arrays import offsets_of
from fastml.runtime.cache import PackageCache
from fastml.tools.batch.predict import PredictionJob
from fastml.tools.inputs import text_batches
from fastml.training.fitted_model import FittedModel

_TEXTS = ["Plain words, and 1 number.", "Crème brûlée 好吃 😍", ""]
_SVMLIGHT = [b"1 0:1 2:0.5\n", b"1,2 2:1 0:1e-3 2:1 # unsorted\n 1:1\n", b"1 qid:7 0:0.12345678901234567890123\n"]
_ROW_COUNTS = (1, 2, 300)  # Some classifiers take other routes for one row, for a few, and for many.


def rehearse(model: FittedModel) -> None:
    if model.reads_text:
        _on_texts(model)
        _on_known_words(model)
    else:
        _on_numbers(model)


def _predict(model: FittedModel, X: Any) -> None:
    model.predict(X)
    if model.is_classifier:
        model.top_k(X, 1)


def _on_texts(model: FittedModel) -> None:
    """Columns of pandas and Polars reach the kernels as lists or as Arrow."""
    featurizer = model.table_featurizer
    n_inputs = len(featurizer.input_names)
    for column in _TEXTS, _TEXTS[:1], string_array(_TEXTS):
        _predict(model, featurizer.as_table([column] * n_inputs))
    for text in _TEXTS:
        model.explain(featurizer.as_table([text] * n_inputs))
    list(text_batches(io.BytesIO(b"A plain line\n"), ColumnSpec(), "utf-8"))


def _on_known_words(model: FittedModel) -> None:
    """A model may know none of the words above, and rows with no entries skip some kernels."""
    scorer = model.scorer
    keys = scorer.vocabulary.keys[:20]

    def rows(n_rows: int) -> Counts:
        return Counts(offsets_of(np.full(n_rows, len(keys))), np.tile(keys, n_rows), np.ones(n_rows * len(keys), "f4"))

    for n_rows in _ROW_COUNTS:
        scorer.margins(rows(n_rows))
    scorer.contributions(scorer.vocabulary.look_up(rows(1)), np.ones(scorer.n_outputs))


def _on_numbers(model: FittedModel) -> None:
    from scipy.sparse import csr_array

    width = getattr(model.featurizer, "n_columns", None) or 3
    for dtype, n_rows in product([np.float32, np.float64], _ROW_COUNTS[:2]):
        # The column is there twice, so that the check of the rows has something to mend.
        untidy = csr_array((np.ones(2 * n_rows, dtype), [0, 0] * n_rows, 2 * np.arange(n_rows + 1)), (n_rows, width))
        wide = untidy.copy()
        wide.indices, wide.indptr = untidy.indices.astype(np.int64), untidy.indptr.astype(np.int64)
        for X in untidy, wide, untidy.tocoo().tocsr(), untidy.toarray():
            _predict(model, X)
    with tempfile.TemporaryDirectory() as folder:
        for lines in _SVMLIGHT:
            (path := Path(folder, "rows.svm")).write_bytes(lines)
            for source in path, io.BytesIO(lines):
                PredictionJob(model, source, ColumnSpec(), None, None, "utf-8").write(io.BytesIO(), PlainLines())


if __name__ == "__main__":
    PackageCache.to_fill = Path(sys.argv[1])
    rehearse(load(sys.stdin.buffer).model_)
