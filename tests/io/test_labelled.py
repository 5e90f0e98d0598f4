import pytest

from fastml.core.columns import Columns
from fastml.io.labelled import check_label_names
from fastml.io.source import DataFileError
from tests.io.reading import columns_of, read_rows


def test_rows_without_a_label_are_left_out_and_counted(write, any_block_size):
    with pytest.warns(UserWarning, match=r"a\.csv: Left out 2 row.* in the column 'label'") as caught:
        assert read_rows(write("a.csv", "label,text\n pos ,a\n,b\n ,c\n,\nneg,\n")) == [("pos", "a"), ("neg", "")]
    assert len(caught) == 1


def test_a_repeated_header_is_not_a_class(write, rows_of):
    with pytest.warns(UserWarning, match="of the header"):
        assert rows_of(write("a.csv", "\ufefflabel,text\npos,a\nlabel,b\n" * 2)) == [("pos", "a"), ("label", "b")] * 2


def test_a_label_column_of_distinct_values_is_the_wrong_one():
    names, columns = list(map(str, range(101))), Columns(("text",), (), "id")
    with pytest.raises(DataFileError, match=r"a\.csv: .*101 different labels in the column 'id'.*--label.*regress"):
        check_label_names(names, 101, "a.csv", columns, None)
    check_label_names(names, 101, "a.csv", columns, "multilabel")
    with pytest.raises(DataFileError, match="wrong column"):
        check_label_names(list(map(str, range(9000))), 9000, "a.csv", columns, "multilabel")


def test_commas_in_a_label_are_refused_only_if_they_join_other_labels_and_no_task_is_named():
    check_label_names(["Paris, Texas", "Paris"], 9, "a.csv", None, None)
    check_label_names(["joy", "love", "joy,love"], 9, "a.csv", None, "classify")
    with pytest.raises(DataFileError, match=r"'joy,love' looks like a list.*--task multilabel.*--task classify"):
        check_label_names(["joy", "love", "joy,love"], 9, "a.csv", None, None)


@pytest.mark.parametrize("twin", ["Café", "cafe\u0301", "café.", "ｃafé"])
def test_labels_that_look_alike_get_a_warning(twin):
    with pytest.warns(UserWarning, match="look alike"):
        check_label_names(["café", twin], 9, "a.csv", None, None)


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


def test_a_repeated_header_with_a_mark_and_quotes_is_not_a_number(write):
    path = write("a.csv", '\ufeff"label","text","w"\n1,a,2\n' * 2)
    with pytest.warns(UserWarning, match="1 repeat of the header"):
        assert read_rows(path, task="regress", weight="w") == [(1, "a", 2)] * 2
