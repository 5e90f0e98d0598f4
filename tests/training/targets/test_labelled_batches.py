import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from tests.io.reading import columns_of, read_rows


def test_rows_without_a_label_are_left_out_and_counted(write, any_block_size):
    with pytest.warns(UserWarning, match=r"a\.csv: Left out 2 row.* in the column 'label'") as caught:
        assert read_rows(write("a.csv", "label,text\n pos ,a\n,b\n ,c\n,\nneg,\n")) == [("pos", "a"), ("neg", "")]
    assert len(caught) == 1


def test_a_repeated_header_is_not_a_class(write):
    with pytest.warns(UserWarning, match="of the header"):
        assert read_rows(write("a.csv", "\ufefflabel,text\npos,a\nlabel,b\n" * 2)) == [("pos", "a"), ("label", "b")] * 2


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
