import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastml
from fastml.runtime.bfloat16 import as_bfloat16, as_float32
from fastml.runtime.dask import shuffle, tasks
from fastml.runtime.dask.executor import DaskExecutor
from fastml.training.dask.sums import PartialSum, add_bfloat16, add_counts
from tests.runtime.in_process import InProcess


@pytest.mark.parametrize(("n_parts", "n_outputs"), [(1, 1), (5, 3), (2, 11), (30, 30)])
def test_a_shuffle_in_stages_delivers_every_item_in_order(monkeypatch, n_parts, n_outputs):
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 4)
    cluster, items = InProcess(), np.arange(600)

    def split(part, _, buckets):
        return [part[np.isin(part % n_outputs, bucket)] for bucket in buckets]

    def join(*pieces):
        return np.concatenate(pieces)

    found = shuffle.shuffle(cluster, np.array_split(items, n_parts), range(n_outputs), split, join)
    assert [part.tolist() for part in found] == [items[at::n_outputs].tolist() for at in range(n_outputs)]
    assert len(cluster.names) < 25 * max(n_parts, n_outputs)


def test_bfloat16_rounds_to_eight_significant_bits_at_any_scale():
    numbers = np.float32([0, 1, -3.5, 1 + 2**-9, 1 + 3 * 2**-9, 2 - 2**-9])
    for scale in np.float32([1, 2**-100, 2**100]):
        assert (as_float32(as_bfloat16(numbers * scale)) / scale).tolist() == [0, 1, -3.5, 1, 1 + 2**-7, 2]


@pytest.mark.parametrize("width", [1, 5])
def test_bfloat16_is_summed_in_full_precision(width):
    large, small = np.full((3, width), 1024.0), np.full((2, width), 0.25)
    total = add_bfloat16(
        3, PartialSum(None, as_bfloat16(large)), PartialSum(np.packbits([1, 0, 1]), as_bfloat16(small))
    )
    assert total.values.tolist() == [[1024.25] * width, [1024] * width, [1024.25] * width]


@pytest.mark.parametrize("width", [1, 5])
def test_a_tree_sums_the_rows_that_each_part_holds(width):
    rng = np.random.default_rng(0)
    tables, masks = rng.integers(2**16, size=(21, 37, width), dtype=np.uint16), rng.random((21, 37)) < 0.3
    parts = [PartialSum(np.packbits(mask), table[mask], np.ones(2)) for table, mask in zip(tables, masks, strict=True)]
    total = InProcess().reduce(add_counts, parts, 37)
    assert total.values.tolist() == (tables * masks[:, :, None]).sum(axis=0).tolist()
    assert total.extras.tolist() == [21, 21]


def test_tasks_go_in_one_graph_and_only_wanted_results_are_kept(client, monkeypatch):
    graphs, get, cluster = [], client.get, DaskExecutor(client)
    monkeypatch.setattr(client, "get", lambda tasks, keys, sync: graphs.append(keys) or get(tasks, keys, sync=sync))
    first = cluster.reduce(max, cluster.items(cluster.broadcast((3, 9, 4, 1, 5, 2)), 6))
    assert cluster.result(first) == 9
    assert graphs == [[first.key]]
    second = cluster.submit(pow, first, 2)
    del first  # The task that needs it has not been sent yet.
    assert cluster.result(second) == 81
    cluster.release()


def test_a_task_gets_aligned_arrays_wherever_they_have_landed():
    askew = np.zeros(81, np.uint8)[1:].view(np.float64)
    call = tasks.Call(lambda parts, addend: [parts[0].flags.aligned, addend.values.flags.aligned], 2, {0: [askew]})
    assert not askew.flags.aligned
    assert call.run(PartialSum(None, askew)) == [True, True]


def test_a_worker_that_joins_late_with_another_version_refuses_its_task(monkeypatch):
    call = tasks.Call(len, 1, {0: "abc"})
    monkeypatch.setattr(tasks, "VERSION", "0.0.1")
    assert "A worker has fastml 0.0.1" in str(call.run().error)


def test_ordinary_work_does_not_import_dask():
    script = (
        "import sys, fastml\n"
        "for model in fastml.TextClassifier(), fastml.TextRegressor(), fastml.KMeans(), fastml.MultinomialNB():\n"
        "    try: model.fit([], [])\n"
        "    except ValueError: pass\n"
        "print(*sys.modules)"
    )
    assert not {"dask", "distributed"} & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.parametrize(
    "call",
    [
        lambda texts, _: fastml.TextVectorizer().fit(texts),
        lambda texts, _: fastml.cross_validate(fastml.TextClassifier(), texts, list("abab")),
        lambda texts, _: fastml.TextClassifier().fit(list("abab"), list("abab"), valid=(texts, list("abab"))),
        lambda _, table: fastml.LinearSVC().fit(table, list("abab")),
    ],
)
def test_what_cannot_use_a_cluster_says_so(call):
    with pytest.raises(ValueError, match="does not take Dask data"):
        call(dd.from_pandas(pd.Series(list("abab")), 2), da.ones((4, 2)))
