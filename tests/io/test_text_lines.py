import io

import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from fastml.io.column_spec import ColumnSpec
from fastml.io.text_lines import piped_lines
from tests.io.reading import read_rows, read_texts


@pytest.mark.parametrize("name", ["a.txt", "a.train", "a.csv"])
def test_fasttext_lines(write, any_block_size, name):
    path = write(name, "\ufeff__label__007 a, b\r\n\r\nlast __label__NA\nmy__label__x\n__label__1.0\tc")
    with pytest.warns(UserWarning, match=r"Left out 1 row with no label\.$"):
        assert read_rows(path) == [("007", "a, b"), ("NA", "last"), ("1.0", "c")]
    assert read_texts(path) == ["a, b", "", "last", "my__label__x", "c"]


@pytest.mark.parametrize("text", ["odd", "even"])
def test_a_lone_label_is_found_at_any_place(write, text):
    assert read_texts(write("a.txt", f"{text} __label__a\nplain\n")) == [text, "plain"]


def test_fasttext_lines_have_no_columns(write):
    path = write("a.txt", "__label__a one\n__label__a __label__b two\n")
    with pytest.raises(DataFileError, match="Leave out `text`"):
        read_rows(path, text="body")


def test_piped_lines_are_texts_even_if_they_look_like_a_table():
    with pytest.warns(UserWarning, match="standard input, line 1: This looks like a header"):
        [batch] = piped_lines(io.BytesIO(b'id;"Text"\n\n1;good\n'), ColumnSpec(needs_labels=False), "utf-8")
    assert batch.inputs[0].to_pylist() == ['id;"Text"', "", "1;good"]
    with pytest.raises(DataFileError, match="Give a table with 'a', 'b'"):
        next(piped_lines(io.BytesIO(b"x\n"), ColumnSpec(model_columns=Columns(("a", "b"))), "utf-8"))
