import pandas as pd
import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from tests.io.reading import columns_of, read_rows, read_texts

TICKETS = "id,Subject,body,topic\n1,hi,my card,billing\n2,help,it broke,repair\n"
NEWS = "3,Shares fall,Markets closed lower on Monday\n1,Talks end,No deal was made\n3,Oil up,Prices rose again\n"
MODEL = Columns(("subject", "body"), ("product",), "topic")


def test_columns_are_named_in_any_letter_case(write):
    path = write("a.csv", TICKETS)
    assert read_rows(path, text="subject", label="TOPIC") == [("billing", "hi"), ("repair", "help")]
    assert columns_of(path, text="subject", label="TOPIC") == Columns(("Subject",), (), "topic")


def test_ids_do_not_compete_with_the_text(write):
    path = write("a.csv", "id,quote,topic\n1,my card,billing\n2,it broke,repair\n")
    assert read_rows(path, label="topic") == [("billing", "my card"), ("repair", "it broke")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TICKETS, {}, "columns are 'id', 'Subject', 'body', 'topic'. Choose with `text` and `label`"),
        (TICKETS, {"text": "body"}, "holds the label. .* Choose with `label`"),
        (TICKETS, {"text": "bdy", "label": "topic"}, "`text` names 'bdy', but the columns are 'id'"),
        (TICKETS, {"text": "body", "label": "topic", "weight": "w"}, "`weight` names 'w'"),
        (TICKETS, {"text": "body", "label": "topic", "category": "c"}, "`category` names 'c'"),
        (TICKETS, {"text": "body", "label": "body"}, "both text and label"),
        (TICKETS, {"text": "body", "label": "topic", "category": "3"}, "both text and category"),
        (TICKETS, {"text": "body", "label": "id", "weight": "id"}, "both label and weight"),
        (TICKETS, {"text": ["body", "BODY"], "label": "topic"}, "twice"),
        (TICKETS, {"model": MODEL}, "The model reads 'product', but .*`category`"),
        (TICKETS, {"model": MODEL, "text": "body"}, "`text` names 1 column.* reads 2: 'subject', 'body'"),
        (TICKETS, {"model": Columns(("body",)), "category": "id"}, "`category` names 1 column.* reads 0"),
        (NEWS, {}, "Choose with `text` and `label`, by name or by number"),
        (NEWS, {"text": "4", "label": "1"}, "`text` names '4'"),
        (NEWS, {"text": "0", "label": "1"}, "`text` names '0'"),
        ("text,label,text\na,b,c\n", {}, "Several columns are called 'text'"),
        ("id,review\n1,good\n2,bad\n", {}, "Cannot tell"),
        ("id,label\n1,pos\n2,neg\n", {}, "Cannot tell which column holds the text"),
        ("just some\nplain lines\n", {}, "only the column 'just some'"),
        ("__label__a one\n", {"weight": "w", "category": "c"}, "Leave out `category` and `weight`"),
        ("__label__a one\n", {"model": MODEL}, "Give a table with 'subject', 'body', 'product'"),
    ],
)
def test_an_unclear_choice_of_columns_is_an_error(write, content, options, message):
    with pytest.raises(DataFileError, match=message):
        read_rows(write("a.csv", content), **options)


def test_the_models_column_overrides_the_default_and_an_option_overrides_both(write):
    path = write("a.csv", "text,body,note\na,b,c\n")
    assert read_texts(path, model=Columns(("body",), (), "topic")) == ["b"]
    assert read_texts(path, model=Columns(("absent",), (), "topic")) == ["a"]
    assert read_texts(path, model=Columns(("body",), (), "topic"), text="note") == ["c"]


def test_several_model_columns_are_found_in_any_order_or_replaced(write):
    path = write("a.txt", "PRODUCT,Body,other,topic,subject\np,b,o,t,s\n")
    assert read_rows(path, model=MODEL) == [("t", "s", "b", "p")]
    assert read_texts(path, model=MODEL) == [("s", "b", "p")]
    assert read_texts(path, model=MODEL, text=["other", "subject"]) == [("o", "s", "p")]
    assert read_texts(path, model=MODEL, category="other") == [("s", "b", "o")]


def test_categories_need_no_text(write):
    with_text, without = write("a.csv", "shop,text,label\ns,t,l\n"), write("b.csv", "shop,note,label\ns,n,l\n")
    assert columns_of(with_text, category="shop") == Columns(("text",), ("shop",), "label")
    assert (columns := columns_of(without, category="shop")) == Columns((), ("shop",), "label")
    assert read_texts(with_text, model=columns) == ["s"]


def test_the_only_column_left_holds_the_labels(write):
    assert read_rows(write("a.csv", "a,w,b,topic\nx,2,y,t\n"), text=["b", "a"], weight="w") == [("t", "y", "x", 2)]


def test_a_column_of_fractions_is_the_target(write):
    body = "nice flat,1.5\nold barn,2.25\nnew house,7\n"
    for content in body, f"review,price\n{body}":
        assert [row[0] for row in read_rows(write("a.csv", content), task="regress")] == [1.5, 2.25, 7]


@pytest.mark.parametrize("text", [["3"], ["2", "3"]])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.txt", "\t")])
def test_a_wide_table_without_a_header_is_read_by_number(write, name, separator, text):
    path, rows = write(name, NEWS.replace(",", separator)), [line.split(",") for line in NEWS.splitlines()]
    expected = [(row[0], *(row[int(number) - 1] for number in text)) for row in rows]
    assert read_rows(path, text=text, label="1") == expected
    assert (columns := columns_of(path, text=text, label="1")) == Columns(tuple(text), (), "1")
    assert read_rows(path, model=columns) == expected
    assert read_texts(path, model=columns) == [row[1:] if row[2:] else row[1] for row in expected]


def test_a_model_with_numbered_columns_reads_other_files_too(write):
    columns = Columns(("1",), (), "2")
    assert read_rows(write("a.csv", "label,text\npos,good\n"), model=columns) == [("pos", "good")]
    assert read_texts(write("a.txt", "well, well\nno, thanks\n"), model=columns) == ["well, well", "no, thanks"]


def test_a_number_in_a_table_with_a_header_stands_for_the_name(write):
    path = write("a.csv", TICKETS)
    assert read_rows(path, text="3", label="4") == [("billing", "my card"), ("repair", "it broke")]
    assert columns_of(path, text="3", label="4") == Columns(("body",), (), "topic")


@pytest.mark.parametrize("index", [False, True])
def test_a_name_comes_before_a_number(tmp_path, index):
    pd.DataFrame([["x", "good", "pos"], ["y", "bad", "neg"]]).to_csv(path := tmp_path / "a.csv", index=index)
    assert read_rows(path, text="1", label="2") == [("pos", "good"), ("neg", "bad")]


@pytest.mark.parametrize(
    ("first", "warning", "n_rows"),
    [("rare,x,a long enough sentence", "for data", 3), ("Art,Nr,Inhalt", "for data", 3)],
)
def test_a_guess_about_the_first_row_of_a_wide_table_is_reported(write, first, warning, n_rows):
    with pytest.warns(UserWarning, match=f"line 1: Took this line {warning}"):
        assert len(read_rows(write("a.csv", f"{first}\na,y,one\na,z,two\n"), text="3", label="1")) == n_rows


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("first", [("text", "hi"), ("label", "hi"), ("call", "text")], ids="-".join)
def test_a_first_row_may_hold_the_word_text_or_label(write, first, order):
    rows = [first, *((label, f"message {n}") for n, label in enumerate(["text", "label", "call"] * 3))]
    path = write("a.csv", "".join(",".join(row[::order]) + "\n" for row in rows))
    assert read_rows(path) == rows
    assert read_texts(path) == [text for _, text in rows]


def test_a_first_label_text_that_never_recurs_does_not_swap_the_columns(write):
    rows = [("text", "send me a message"), *(("call", f"ring me at {n}") for n in range(5))]
    with pytest.warns(UserWarning, match="Took this line for data"):
        assert read_rows(write("a.csv", "".join(f"{label},{text}\n" for label, text in rows))) == rows


def test_numbered_columns_keep_a_short_first_row_and_their_numbers(write):
    path, numbers = write("a.csv", "rare,a b,c d\nham,e,f\nham,g,h\n"), {"text": ["2", "3"], "label": "1"}
    with pytest.warns(UserWarning, match="for data"):
        assert (columns := columns_of(path, **numbers)) == Columns(("2", "3"), (), "1")
    with pytest.warns(UserWarning, match="for data"):
        assert len(read_texts(path, model=columns)) == 3


@pytest.mark.parametrize("read", [read_rows, read_texts])
@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "id,topic\nx1,a\nx2,a\n"), ("a.jsonl", '{"id": "x1", "topic": "a"}\n' * 2)]
)
def test_a_substitute_for_the_models_column_is_named(write, read, name, content):
    with pytest.warns(UserWarning, match="no column 'body'. Took the column 'id' for the text") as caught:
        read(write(name, content), model=Columns(("body",), (), "topic"))
    assert len(caught) == 1


def test_the_only_column_is_substituted_with_a_warning(write):
    with pytest.warns(UserWarning, match="the column 'review' for the text, since it is the only one"):
        assert read_texts(write("a.csv", "review\ngood\n"), model=Columns(("body",), (), "topic")) == ["good"]
