"""The check is the same for files, frames and Dask, and never changes a label."""

import ast
import bz2
import csv
import os
import re
import warnings
from itertools import combinations, islice
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from fastml import TextClassifier
from fastml.core.label_format import LabelFormat
from fastml.io.column_spec import ColumnSpec
from fastml.training.targets.labelled_batches import labelled_batches
from tests.io.reading import read_rows

TOPICS = ["billing", "bug", "home office"] * 12


@pytest.fixture(params=["file", "frame", "Dask frame", "Dask file"])
def fit(request, tmp_path, in_process):
    def fit(labels, task=None):
        frame = pd.DataFrame({"text": [f"about {label}" for label in labels], "label": labels})
        if request.param.endswith("file"):
            frame.to_csv(path := tmp_path / "a.csv", index=False, quoting=csv.QUOTE_ALL)
            return TextClassifier().fit_file(path, task=task, scheduler="here" if "Dask" in request.param else None)
        frame = dd.from_pandas(frame, 3) if "Dask" in request.param else frame
        return TextClassifier().fit(frame.text, frame.label, task=task)

    return fit


def among(*labels, others=TOPICS):
    return [*others, *labels, *others]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (among("bug;home office"), "'bug;home office' looks like a list"),
        (among('{"id": 7, "name": "bug"}'), "is JSON"),
        ([f"id {n}" for n in range(101)], "wrong column"),
    ],
)
def test_refusals(fit, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (among("NULL", "NULL"), "'NULL', in 2 rows, .* missing label"),
        (among("bug,"), "'bug' and 'bug,', in 1 row, look alike"),
        (["Which topic?", *TOPICS], "'Which topic.', so it may be a header or a footer"),
    ],
)
def test_warnings_leave_every_class(fit, labels, message):
    with pytest.warns(UserWarning, match=message):
        assert fit(labels).classes_.tolist() == sorted(set(labels))


def test_printed_lists_are_sets_unless_the_task_says_otherwise(fit):
    labels = ["['a', 'b']", "['b']", "c"] * 3
    model = fit(labels)
    assert (model.is_multilabel_, model.classes_.tolist()) == (True, ["a", "b", "c"])
    assert model.score([f"about {label}" for label in labels], labels) == 1
    assert fit(labels, "classify").classes_.tolist() == sorted(set(labels))


def test_the_task_settles_joined_labels(fit):
    assert fit(among("bug,billing"), "multilabel").classes_.tolist() == sorted(set(TOPICS))
    assert len(fit(among("bug,billing"), "classify").classes_) == 4


def test_empty_lists_beside_lists_of_one(fit):
    labels = [["bug"], [], [], ["billing"], [], []] * 3
    with pytest.warns(UserWarning, match='No row has two labels.*`task="classify"`'):
        assert fit(labels).n_examples_ == 18
    with pytest.warns(UserWarning, match="Left out 12 rows"):
        assert fit(labels, "classify").n_examples_ == 6


@pytest.fixture
def verdict(tmp_path):
    """What the check says of a file's labels: "", or the message after "warning: " or "error: "."""

    def verdict(labels, task=None):
        pd.DataFrame({"text": "x", "label": labels}).to_csv(path := tmp_path / "a.csv", index=False)
        return verdict_on(path, task)

    return verdict


def verdict_on(path, task=None, **columns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            list(labelled_batches([path], ColumnSpec(**columns), LabelFormat(task), is_training=True))
        except ValueError as error:
            return f"error: {error}"
    return "".join(f"warning: {warning.message}" for warning in caught)


@pytest.mark.parametrize("task", [None, "multilabel"])
@pytest.mark.parametrize(
    "separator", [";", "; ", "|", " | ", "#", "###", "\t", "\n", " ", "/", "+", " & ", " and ", "::"]
)
def test_any_separator_is_noticed_and_named(verdict, tmp_path, separator, task):
    tags = ["C" if separator == "+" else "C++", "bug", "ui"]
    found = verdict(among(*map(separator.join, combinations(tags, 2)), others=tags * 9), task)
    assert found.startswith("error")
    remedy = ast.literal_eval(re.search("`label_separator=(.*?)`", found)[1])
    assert {label for labels, _ in read_rows(tmp_path / "a.csv", separator=remedy) for label in labels} == set(tags)


@pytest.mark.parametrize("plain", ["<{}>", "{}"])
def test_labels_in_brackets(verdict, plain):
    subjects = [f"http://example.org/{n}" for n in range(40)]
    found = verdict(among(f"<{subjects[0]}> <{subjects[1]}>", others=list(map(plain.format, subjects))))
    assert found.startswith("error")
    assert "`label_separator=' '`" in found


@pytest.mark.parametrize("separator", ",; ")
@pytest.mark.parametrize(("tags", "size"), [("abc", 2), ("abcdefghijkl", 3)])
def test_combinations_are_noticed_where_no_label_stands_alone(verdict, separator, tags, size):
    assert "looks like a list" in verdict(list(map(separator.join, combinations(tags, size))) * 2)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["[0, 1, 0]", "[1, 0, 0]"], "error: .*one-hot"),
        (["[0.9, 0.1]", "[0.2, 0.8]"], "error: .*probabilities"),
        (["[0,10]", "[11,20]"], "warning: .*ranges"),
        (["{a}", "{b}", '{a,"c d"}'], "error: .*multilabel"),
        (["<a>", "a"] * 3, "warning: .*look alike"),
    ],
)
def test_lists_that_are_no_sets_of_labels(verdict, labels, message):
    assert re.match(message, verdict(labels))


@pytest.mark.parametrize("form", ["{0}", "{1},{2}", "well {0}, and so {0}"])
def test_distinct_values_are_the_wrong_column(verdict, form):
    assert "101 different labels in the column 'label'" in verdict([form.format(n, *divmod(n, 10)) for n in range(101)])


def test_sets_may_have_more_labels_than_classes_may(verdict):
    assert verdict(range(101), "multilabel") == ""
    assert "wrong column" in verdict(range(9000), "multilabel")
    assert "wrong column" in verdict(
        [f"well, text {n}, and {-n}, or {n}, so {n}, too {n}" for n in range(2000)], "multilabel"
    )


def test_sets_may_have_more_labels_than_rows(verdict):
    tags = np.random.default_rng(0).zipf(1.1, (4000, 5)) % 30_000
    assert len(np.unique(tags)) > 5000
    assert verdict([",".join(map("t{}".format, row)) for row in tags], "multilabel") == ""


MANY = [f"name{n}" for n in range(6000)] * 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["name1, name2", "Name3", "name4.", "(name5)", "null"], "$"),
        (["null"] * 10, "warning: .*'null', in 10 rows"),
        (["name3"] * 10 + ["Name3"], "warning: .*'name3' and 'Name3'"),
        ([f"name{n};name{n + 1}" for n in range(1000)], "error: .*looks like a list"),
    ],
    ids=["chance", "marker", "twin", "joined"],
)
def test_many_labels_need_more_evidence(verdict, labels, message):
    assert re.match(message, verdict(among(*labels, others=MANY)))


def test_texts_with_many_duplicates_get_a_warning(verdict):
    texts = [f"this is what user{n} wrote to us" for n in range(6000)]
    assert "may be texts" in verdict(texts + texts[:100] * 30, "classify")
    assert verdict(texts * 2, "classify") == ""


@pytest.mark.parametrize(
    ("marker", "others"),
    [
        *((marker, TOPICS) for marker in ("NA", "n/a", "None", "nan", "?", "-", "#WERT!", r"\N")),
        ("-1", [0, 1] * 9),
        ("-99", [1, 2]),
    ],
)
def test_markers_name_the_option(verdict, marker, others):
    assert f"`missing={marker!r}`" in verdict(among(marker, marker, others=others))


@pytest.mark.parametrize("twin", ["Bug", "bug.", "ｂug", "'bug'", "bug;", "#bug", "bug-", "bug\u200b", "home  office"])
def test_twins(verdict, twin):
    assert "look alike" in verdict(among(twin))


@pytest.mark.parametrize(
    "labels",
    [
        among("C++", "C#", "A+", "A-", "A*", "BBB-", others=["C", "A", "BBB"] * 20),
        among("olive-oil", others=["olive", "oil"] * 20),
        among("Paris, Texas", "Sci/Tech", others=["Paris", "Tech"] * 20),
        [-1, 1] * 20,
        ["पापा", "दीदी", "भाई", "50–50", "B&B", "1:1"],
        ["x" + "-" * 100_000 + "y", "b", "c"],
        [-1, 0, 1] * 20,
        [-2, -1, 0, 1, 2] * 20,
        ["1", "1.5", "2", "2.5", "3", "3.5", "4", "4.5", "5"] * 3,
        ["<=50K", ">50K", "none", "other", "unknown", "[deleted]"] * 3,
        [f"{aspect}#{mood}" for aspect in ("food", "price", "staff") for mood in ("good", "bad", "mixed")],
        ["[0,10]", "(10,20]"] * 3,
        ["rare", *TOPICS, "also rare", "seldom", *TOPICS],
    ],
    ids=lambda labels: str(labels[len(labels) // 2])[:20],
)
def test_real_labels_pass_in_silence(verdict, labels):
    assert verdict(labels) == ""


def test_the_edges_of_every_file_count(write):
    rows = "".join(f"x,{label}\n" for label in TOPICS)
    paths = write("a.csv", f"text,label\n{rows}x,Approved by\n"), write("b.csv", f"text,label\n{rows}")
    with pytest.warns(UserWarning, match="`missing='Approved by'`"):
        list(labelled_batches(paths, ColumnSpec(), LabelFormat(), is_training=True))


@pytest.mark.skipif("FASTML_DATA" not in os.environ, reason="FASTML_DATA does not name the public data sets.")
@pytest.mark.parametrize("name", ["banking77", "clinc150", "cooking", "goemotions", "pricerunner_products"])
def test_public_data_passes_in_silence(name):
    [path] = Path(os.environ["FASTML_DATA"], name).glob("train.*")
    assert verdict_on(path, "multilabel" if name == "goemotions" else None) == ""


@pytest.mark.parametrize("n_rows", [2000, 5000, 20_000])
def test_public_data_with_many_rare_labels_passes_in_silence(data_dir, write, n_rows):
    with bz2.open(data_dir / "tibsid/train.txt.bz2") as lines:
        assert verdict_on(write("a.txt", b"".join(islice(lines, n_rows)))) == ""
