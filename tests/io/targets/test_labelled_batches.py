import json
from itertools import combinations

import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from fastml.io.column_spec import ColumnSpec
from fastml.io.targets.labelled_batches import training_batches
from tests.io.reading import columns_of, read_rows


def test_rows_without_a_label_are_left_out_and_counted(write, any_block_size):
    with pytest.warns(UserWarning, match=r"a\.csv: Left out 2 row.* in the column 'label'") as caught:
        assert read_rows(write("a.csv", "label,text\n pos ,a\n,b\n ,c\n,\nneg,\n")) == [("pos", "a"), ("neg", "")]
    assert len(caught) == 1


def test_a_repeated_header_is_not_a_class(write):
    with pytest.warns(UserWarning, match="of the header"):
        assert read_rows(write("a.csv", "\ufefflabel,text\npos,a\nlabel,b\n" * 2)) == [("pos", "a"), ("label", "b")] * 2


@pytest.fixture
def train(write):
    def train(cells, task=None, lists=()):
        paths = [write("a.csv", "text\tlabel\n" + "".join(f"x\t{cell}\n" for cell in cells))]
        if lists:
            paths.append(write("b.jsonl", "\n".join(json.dumps({"text": "x", "label": row}) for row in lists)))
        return {name for batch in training_batches(paths, ColumnSpec(), task, "utf-8") for name in batch.targets.names}

    return train


@pytest.mark.parametrize("form", ["{0}", "{1},{2}", "well {0}, and so {0}"])
def test_a_label_column_of_distinct_values_is_the_wrong_one(train, form):
    with pytest.raises(DataFileError, match=r"a\.csv: .*101 different labels in the column 'label'.*`label`.*Regress"):
        train(form.format(n, *divmod(n, 10)) for n in range(101))


def test_sets_may_have_more_labels_than_classes_may(train):
    assert len(train(range(101), "multilabel")) == 101
    with pytest.raises(DataFileError, match="wrong column"):
        train(range(9000), "multilabel")


def test_commas_in_a_label_are_refused_only_if_they_join_other_labels_and_no_task_is_named(train):
    assert len(train(["Paris, Texas", "Paris"])) == 2
    assert len(train(["joy", "love", "joy,love"], "classify")) == 3
    with pytest.raises(DataFileError, match=r"'joy,love' looks like a list.*`task=.multilabel.`.*`task=.classify.`"):
        train(["joy", "love", "joy,love"])


def test_lists_in_one_file_do_not_excuse_commas_in_another(train):
    assert train(["a"], lists=[["a,b", "b"]]) == {"a", "a,b", "b"}
    assert train(["a,c"], "multilabel", lists=[["a", "b"]]) == {"a", "b", "c"}
    for cell in "a,b", "a,c", "['c']":
        with pytest.raises(DataFileError, match='`task="multilabel"`'):
            train([cell, "a"], lists=[["a", "b"]])


@pytest.mark.parametrize("to_cell", [",".join, lambda labels: str(list(labels))], ids=["commas", "lists"])
def test_many_combinations_are_not_the_wrong_column(train, to_cell):
    with pytest.raises(DataFileError, match='`task="multilabel"`'):
        train(map(to_cell, combinations("abcdefghijkl", 3)))


def test_list_literals_become_classes_only_on_request(train):
    assert len(train(["['a']", "[]"], "classify")) == len(train(["[bug]", "[1]"])) == 2
    with pytest.raises(DataFileError, match='`task="multilabel"`'):
        train(["['a']", "[]"])


@pytest.mark.parametrize("separator", ";|")
def test_labels_must_be_separated_by_commas(train, separator):
    assert len(train(["a,b", f"a{separator}b"], "multilabel")) == 3
    with pytest.raises(DataFileError, match=r"No row has two labels.*Put commas"):
        train(["a", "b", f"a{separator} b"], "multilabel")


@pytest.mark.parametrize("lookalike", ["Café", "cafe\u0301", "café.", "ｃafé"])
def test_labels_that_look_alike_get_a_warning(train, lookalike):
    with pytest.warns(UserWarning, match="look alike"):
        train(["café", lookalike])


def test_a_dash_is_not_standard_input():
    with pytest.raises(DataFileError, match=r"Standard input.*/dev/stdin"):
        read_rows("-")


def test_later_files_are_searched_for_the_columns_of_the_first(write):
    first = write("a.csv", "review,stars\ngood,5\nfine,5\n")
    later = [write("b.tsv", "Stars\tid\tREVIEW\n1\t7\tbad\n"), write("c.txt", "__label__2 dull\n")]
    assert read_rows(first, *later) == [("5", "good"), ("5", "fine"), ("1", "bad"), ("2", "dull")]
    assert columns_of(first, *later) == Columns(("review",), (), "stars")


def test_each_file_is_named_once_and_has_labels(write, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(path := write("a.csv", "text,label\na,b\n"))
    with pytest.raises(DataFileError, match=r"link\.csv: This is the same file as .*a\.csv"):
        read_rows(path, link)
    with pytest.raises(DataFileError, match=r"b\.csv: The file has no rows with a label"):
        read_rows(path, write("b.csv", "text,label\na,\n"))


def test_a_repeated_header_with_a_bom_and_quotes_is_not_a_number(write):
    path = write("a.csv", '\ufeff"label","text","w"\n1,a,2\n' * 2)
    with pytest.warns(UserWarning, match="1 repeat of the header"):
        assert read_rows(path, task="regress", weight="w") == [(1, "a", 2)] * 2
