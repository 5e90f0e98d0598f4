import pytest

from fastml.core.columns import Columns
from fastml.io.labelled import check_label_names
from fastml.io.source import DataFileError
from tests.io.reading import read_rows


def test_rows_without_a_label_are_left_out_and_counted(write, any_block_size):
    with pytest.warns(UserWarning, match=r"a\.csv: Left out 2 row.* in the column 'label'") as caught:
        assert read_rows(write("a.csv", "label,text\n pos ,a\n,b\n ,c\n,\nneg,\n")) == [("pos", "a"), ("neg", "")]
    assert len(caught) == 1


def test_a_repeated_header_is_not_a_class(write, rows_of):
    with pytest.warns(UserWarning, match="repeat the header"):
        assert rows_of(write("a.csv", "\ufefflabel,text\npos,a\nlabel,b\n" * 2)) == [("pos", "a"), ("label", "b")] * 2


def test_a_label_column_of_distinct_values_is_the_wrong_one():
    names, columns = list(map(str, range(101))), Columns(("text",), (), "id")
    with pytest.raises(DataFileError, match=r"a\.csv: .*101 different labels in the column 'id'.*--label.*regress"):
        check_label_names(names, 101, "a.csv", columns, None)
    check_label_names(names, 101, "a.csv", columns, "multilabel")


def test_commas_in_a_label_are_refused_only_if_they_join_other_labels_and_no_task_is_named():
    check_label_names(["Paris, Texas", "Paris"], 9, "a.csv", None, None)
    check_label_names(["joy", "love", "joy,love"], 9, "a.csv", None, "classify")
    with pytest.raises(DataFileError, match=r"'joy,love' looks like a list.*--task multilabel.*--task classify"):
        check_label_names(["joy", "love", "joy,love"], 9, "a.csv", None, None)


@pytest.mark.parametrize("twin", ["Café", "cafe\u0301", "café.", "ｃafé"])
def test_labels_that_look_alike_get_a_warning(twin):
    with pytest.warns(UserWarning, match="look alike"):
        check_label_names(["café", twin], 9, "a.csv", None, None)
