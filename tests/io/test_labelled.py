import pytest

from fastml.io.labelled import read_labelled
from fastml.io.source import DataFileError

TICKETS = "id,Subject,body,topic\n1,hi,my card,billing\n2,help,it broke,repair\n"


def test_columns_are_named_in_any_letter_case(write):
    labelled = read_labelled(write("a.csv", TICKETS), text="subject", label="TOPIC")
    assert (labelled.texts.to_pylist(), list(labelled.labels)) == (["hi", "help"], ["billing", "repair"])
    assert labelled.columns == ("Subject", "topic")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TICKETS, {}, "columns are 'id', 'Subject', 'body', 'topic'. Choose with --text and --label"),
        (TICKETS, {"text": "body"}, "holds the label. .* Choose with --label"),
        (TICKETS, {"text": "bdy", "label": "topic"}, "--text names 'bdy', but the columns are 'id'"),
        (TICKETS, {"text": "body", "label": "body"}, "both text and label"),
        ("text,label,text\na,b,c\n", {}, "Several columns are called 'text'"),
        ("id,review\n1,good\n2,bad\n", {}, "Cannot tell"),
        ("id,label\n1,pos\n2,neg\n", {}, "Cannot tell which column holds the text"),
        ("just some\nplain lines\n", {}, "only the column 'just some'"),
    ],
)
def test_an_unclear_choice_of_columns_is_an_error(write, content, options, message):
    with pytest.raises(DataFileError, match=message):
        read_labelled(write("a.csv", content), **options)


def test_remembered_columns_come_before_the_usual_ones_and_after_the_named(write, texts_of):
    path = write("a.csv", "text,body,note\na,b,c\n")
    assert texts_of(path, remembered=("body", "topic")) == ["b"]
    assert texts_of(path, remembered=("absent", "topic")) == ["a"]
    assert texts_of(path, remembered=("body", "topic"), text="note") == ["c"]


def test_rows_without_a_label_are_left_out_and_counted(write, any_block_size):
    labelled = read_labelled(write("a.csv", "label,text\n pos ,a\n,b\n ,c\n,\nneg,\n"))
    assert (labelled.texts.to_pylist(), list(labelled.labels), labelled.n_unlabelled) == (["a", ""], ["pos", "neg"], 2)


def test_a_repeated_header_is_not_a_class(write, rows_of):
    with pytest.warns(UserWarning, match="repeat the header"):
        assert rows_of(write("a.csv", "\ufefflabel,text\npos,a\nlabel,b\n" * 2)) == [("pos", "a"), ("label", "b")] * 2


def test_a_label_column_of_distinct_values_is_the_wrong_one(write):
    content = "text,label\n" + "".join(f"some words,{row}\n" for row in range(101))
    with pytest.raises(DataFileError, match=r"101 different labels in the column 'label'.*--label"):
        read_labelled(write("a.csv", content))


def test_commas_in_a_label_are_refused_only_if_they_join_other_labels(write, rows_of):
    assert len(rows_of(write("a.tsv", "label\ttext\nParis, Texas\ta\nParis\tb\n"))) == 2
    with pytest.raises(DataFileError, match="'joy,love' looks like a list"):
        read_labelled(write("a.tsv", "label\ttext\njoy\ta\nlove\tb\njoy,love\tc\n"))


@pytest.mark.parametrize("twin", ["Café", "cafe\u0301", "café.", "ｃafé"])
def test_labels_that_look_alike_stay_apart_with_a_warning(write, twin):
    with pytest.warns(UserWarning, match="look alike"):
        assert list(read_labelled(write("a.csv", f"label,text\ncafé,a\n{twin},b\n")).labels) == ["café", twin]
