"""Using a model in each way that compiles something of its own. `warmup` runs this as a program."""

import io
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastml.batch.inputs import as_table, input_names, text_batches
from fastml.batch.predict import PredictionJob
from fastml.core.cache import PackageCache
from fastml.core.memory import offsets_of
from fastml.core.model_file import load
from fastml.features.counting import Counts
from fastml.io.columns import Wanted
from fastml.io.strings import string_array
from fastml.io.writers import PlainLines
from fastml.text.model import TextModel

_TEXTS = ["Plain words, and 1 number.", "Crème brûlée 好吃 😍", ""]
_SVMLIGHT = [b"1 0:1 2:0.5\n", b"1,2 2:1 0:1e-3 2:1 # unsorted\n 1:1\n", b"1 qid:7 0:0.12345678901234567890123\n"]
_ROW_COUNTS = (1, 2, 300)  # Some classifiers take other routes for one row, for a few, and for many.


def rehearse(model: Any) -> None:
    if isinstance(model, TextModel):
        _on_texts(model)
        _on_known_words(model)
    else:
        _on_numbers(model)


def _predict(model: Any, X: Any) -> None:
    model.predict(X)
    if hasattr(model, "predict_proba"):
        model.predict_proba(X)


def _on_texts(model: Any) -> None:
    """Columns of pandas and Polars reach the kernels as lists or as Arrow."""
    n_inputs = len(input_names(model))
    for column in _TEXTS, _TEXTS[:1], string_array(_TEXTS):
        _predict(model, as_table(model, [column] * n_inputs))
    for text in _TEXTS:
        model.explain(as_table(model, [text] * n_inputs))
    list(text_batches(io.BytesIO(b"A plain line\n"), Wanted(), "utf-8"))


def _on_known_words(model: Any) -> None:
    """A model may know none of the words above, and rows with no entries skip some kernels."""
    scorer = model._scorer
    keys = scorer.vocabulary.keys[:20]

    def rows(n_rows: int) -> Counts:
        return Counts(offsets_of(np.full(n_rows, len(keys))), np.tile(keys, n_rows), np.ones(n_rows * len(keys), "f4"))

    for n_rows in _ROW_COUNTS:
        scorer.margins(rows(n_rows))
    scorer.effects(scorer.vocabulary.look_up(rows(1)), np.ones(scorer.n_outputs))


def _on_numbers(model: Any) -> None:
    from scipy.sparse import csr_array

    width = getattr(model, "n_features_in_", 3)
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
                PredictionJob(model, source, Wanted(), None, None, "utf-8").write(io.BytesIO(), PlainLines())


if __name__ == "__main__":
    PackageCache.to_fill = Path(sys.argv[1])
    rehearse(load(sys.stdin.buffer))
