"""Training reads only the Parquet columns that it uses."""

import dask.dataframe as dd
import pandas as pd
import pyarrow.parquet as pq
import pytest
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
from pandas.testing import assert_frame_equal

import fastml
from fastml.core.dask_collections import partitions
from tests.auto.corpus import corpus

N_FILES = 4
TEXTS, LABELS = corpus(80, n_classes=2)
TABLE = pd.DataFrame({"text": TEXTS, "label": LABELS, "n": range(80), "m": [1.0, 2.0, None, 3.0] * 20, "unused": "x"})


@pytest.fixture
def rows(tmp_path):
    dd.from_pandas(TABLE, N_FILES).to_parquet(tmp_path, write_index=False)
    return dd.read_parquet(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """The columns of each file that Dask has read."""
    reads, read = [], ArrowDatasetEngine.read_partition

    def recorded(*arguments, **options):
        reads.append(set((partition := read(*arguments, **options)).columns))
        return partition

    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", recorded)
    return reads


def test_fit_reads_the_columns_in_use_once(in_process, rows, reads):
    model = fastml.TextClassifier().fit(rows.text, rows.label, rows.n + 1)
    assert reads == [{"text", "label", "n"}] * N_FILES
    assert model.score(TEXTS, LABELS) > 0.9


def test_named_columns_are_all_that_is_read_of_a_whole_frame(in_process, rows, reads):
    model = fastml.TextClassifier(text="Text", category="n").fit(rows, rows.label)
    assert reads == [{"text", "label", "n"}] * N_FILES
    assert model.columns_.inputs == ("Text", "n")


@pytest.mark.parametrize(
    ("prepare", "columns"),
    [
        (lambda rows: (rows[["n", "m"]], None), {"n", "m"}),
        (lambda rows: (rows.n, rows.n), {"n"}),
        (lambda rows: (rows.drop(columns=["label", "unused"]), rows.label == "a"), {"text", "label", "n", "m"}),
        (lambda rows: ((kept := rows[rows.n > 30]).text, kept.label), {"text", "label", "n"}),
        (lambda rows: (rows[rows.n > 30][["text"]], None), {"text", "n"}),
        (lambda rows: (rows[rows.m != 1][["text"]], None), {"text", "m"}),
        (lambda rows: ((mixed := rows.shuffle("n", shuffle_method="tasks")).text, mixed.label), {"text", "label", "n"}),
        (lambda rows: (rows[rows.m != 1], None), set(TABLE)),
        (lambda rows: (rows[rows.n > 30], None), set(TABLE)),
        (lambda rows: (rows, rows.label), set(TABLE)),
        (lambda rows: ((kept := rows[["text", "n"]].dropna()), kept.n), {"text", "n"}),
    ],
)
def test_partitions_are_those_of_the_unoptimised_frames(in_process, rows, reads, prepare, columns):
    X, y = prepare(rows)
    found = partitions(in_process, X, y=y)
    assert reads == [columns] * N_FILES
    for data, parts in zip((X, y), zip(*found, strict=True), strict=True):
        expected = () if data is None else in_process.compute(data.to_delayed(optimize_graph=False))
        for ours, theirs in zip(parts, expected, strict=data is not None):
            assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs))


def test_fit_file_on_a_cluster_reads_only_the_named_columns(in_process, tmp_path, monkeypatch):
    TABLE.to_parquet(path := tmp_path / "rows.parquet", row_group_size=20)
    seen, iter_batches = set(), pq.ParquetFile.iter_batches

    def recorded(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            seen.update(batch.schema.names)
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", recorded)
    fastml.TextClassifier().fit_file(path, text="text", label="label", scheduler="stand-in")
    assert seen == {"text", "label"}
