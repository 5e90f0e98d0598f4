"""Columns never shift, and rows never vanish."""

import pandas as pd
import pytest

from fastml.core.errors import DataFileError
from tests.io.reading import read_rows, read_texts

ROWS = [("billing" if row % 2 else "bug", f"words of row {row}") for row in range(20)]
TEXTS = [text for _, text in ROWS]
PRICES = [(10.0 + row, text) for row, text in enumerate(TEXTS)]


def table(form, rows=ROWS, separator=","):
    """`form` has the columns' names in braces, and the header is made from it."""
    header = form.replace("{", "").replace("}", "").rstrip(",")
    lines = (form.format(id=101 + at, label=label, text=text) for at, (label, text) in enumerate(rows))
    return "".join(f"{line}\n" for line in (header, *lines)).replace(",", separator)


def test_a_trailing_separator_is_no_sign_of_row_names(write):
    assert read_rows(write("a.csv", table('"{id}","{text}","{label}","priority",'))) == ROWS


def test_row_names_are_no_trailing_separator(write):
    content = '"text","label","note"\n' + "".join(f'"{n + 1}","{t}","{y}",\n' for n, (y, t) in enumerate(ROWS))
    assert read_rows(write("a.csv", content)) == ROWS


def test_row_names_that_do_not_count_from_one_are_a_guess(write):
    content = '"label","text"\n' + table('"{id}","{label}","{text}"').partition("\n")[2]
    with pytest.warns(UserWarning, match="row name of R"):
        assert read_rows(write("a.csv", content)) == ROWS


def with_notes(*lines, note=""):
    return "text,label,note\n" + "".join(f"{text},{label},{note}\n" for label, text in ROWS).replace(
        "\n", "\n" + "".join(lines), 1
    )


def test_a_row_may_leave_off_an_unused_cell_that_is_mostly_empty(write, any_block_size):
    with pytest.warns(UserWarning, match="line 3: .* end early .*'note'") as caught:
        rows = read_rows(write("a.csv", with_notes("short,bug\n", "again,bug\n") + "last,bug\n"))
    assert (rows, len(caught)) == ([ROWS[0], ("bug", "short"), ("bug", "again"), *ROWS[1:], ("bug", "last")], 1)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (with_notes("short,urgent\n", note="seen"), {}),
        (with_notes("short,bug\n"), {"category": "note"}),
        (with_notes("bug,\n"), {}),
        ("text,label\nhello, please help,\nx,a\ny,a\nz,b\n", {}),
        ('"id","text","label"\n"1","a b","billing","low"\n"2","c d","bug","high"\n', {}),
        (with_notes("hello, world,bug,\n"), {}),
        ("text,label,note\n" + "a,b\n" * 3, {}),
    ],
    ids=[
        "mostly filled",
        "used",
        "not trimmed",
        "a comma and no label",
        "an unnamed column",
        "a bare comma",
        "no full row",
    ],
)
def test_a_row_whose_cells_may_have_shifted_is_an_error(write, content, options):
    with pytest.raises(DataFileError, match=r"line [23]: The row has [234] cell"):
        read_rows(write("a.csv", content), **options)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("form", ["{label},{text}", "{id},{text},{label}"])
@pytest.mark.parametrize(
    "footer",
    [
        "Exported in March",
        "\nSource: the shop{pad}\n\n",
        "(20 rows)\nSecond note",
        "Total{pad}20",
        "\nExported{pad}2024-03-01",
    ],
)
def test_a_footer_is_left_out(write, separator, form, footer):
    path = write("a.csv", table(form, ROWS, separator) + footer.format(pad=separator * form.count(",")))
    is_no_text = not footer.startswith("Total") or "id" in form
    for read, expected in [(read_rows, ROWS), (read_texts, TEXTS)][: 1 + is_no_text]:
        with pytest.warns(UserWarning, match=r"line 2[23]: Left out .* as a note or a total"):
            assert read(path) == expected


@pytest.mark.parametrize(
    "footer",
    [
        "Total,390",
        "TOTAL:,390\nAverage,19.5",
        "\nSumme,390",
        "Total,390\nMedian,19\nAverage price,20",
        "Source: shop, March",
    ],
)
def test_a_total_is_no_target(write, footer):
    with pytest.warns(UserWarning, match="as a note or a total"):
        assert read_rows(write("a.csv", table("{text},{label}", PRICES) + footer), task="regress") == PRICES


@pytest.mark.parametrize("name", ["Yhteensä", ""])
def test_a_total_by_any_other_name_is_an_error(write, name):
    with pytest.raises(DataFileError, match="390 is the sum of all the others"):
        read_rows(write("a.csv", table("{text},{label}", [*PRICES, (390, name)])), task="regress")


@pytest.mark.parametrize(
    ("last", "row"),
    [
        ("bug,total", ("bug", "total")),
        ("bug,", ("bug", "")),
        ("new,", ("new", "")),
        ("average,it was fine", ("average", "it was fine")),
        ("\nbug,after a gap", ("bug", "after a gap")),
        ("new class,a text", ("new class", "a text")),
        ('bug,"two\nlines"', ("bug", "two\nlines")),
    ],
)
def test_a_last_row_that_fits_the_table_is_data(write, last, row):
    assert read_rows(write("a.csv", table("{label},{text}") + last)) == [*ROWS, row]


def test_unlabelled_last_rows_get_a_prediction(write):
    assert read_texts(write("a.csv", table("{text},{label}") + "\na new text,\ntotal,\n")) == [
        *TEXTS,
        "a new text",
        "total",
    ]


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("form", ["{label},{text}", "{text},{label}", "{id},{text},{label}"])
@pytest.mark.parametrize("last", [4, 18])
def test_stray_quotes_that_pair_up_are_text(write, separator, form, last):
    texts = {3: '"so good', last: 'a screen of 15"'}
    rows = [(label, texts.get(at, text)) for at, (label, text) in enumerate(ROWS)]
    with pytest.warns(UserWarning, match="line 5: Read the quotes here as text"):
        assert read_rows(write("a.csv", table(form, rows, separator))) == rows


@pytest.mark.parametrize(
    ("separator", "text"),
    [(",", "Hi\nthanks, Bob"), (",", "Hi\nwell, it broke\nyes, again\nthanks, Bob"), ("\t", "if a:\n\tb")],
)
def test_a_cell_whose_lines_have_the_width_of_rows_by_chance(write, separator, text):
    content = table("{label},{text}", ROWS, separator) + f'bug{separator}"{text}"\n'
    assert read_rows(write("a.csv", content)) == [*ROWS, ("bug", text)]


def test_a_blank_line_in_a_cell_is_no_row(write):
    content = table("{label},{text}") + 'bug,"a, b"\nbug,"Hi\n\nbug, again"\n'
    assert read_rows(write("a.csv", content))[-1] == ("bug", "Hi\n\nbug, again")


def test_stray_quotes_among_real_ones_get_a_warning(write):
    content = table("{label},{text}") + 'bug,"a, b"\nbug,"so good\nbilling,fine\nbug,15"\n'
    with pytest.warns(UserWarning, match="line 23: .* spans lines which look like rows"):
        assert len(read_rows(write("a.csv", content))) == 22


@pytest.mark.parametrize("header", ["", "text\n"])
@pytest.mark.parametrize(
    "texts", [["ok then", '"so good', "a", "b", 'he said"'], ["ok then", "a", "b", '"so good', 'at 15"']]
)
def test_one_column_with_two_stray_quotes(write, header, texts):
    with pytest.warns(UserWarning, match="Read the quotes here as text"):
        assert read_texts(write("a.csv", header + "\n".join(texts))) == texts


@pytest.mark.filterwarnings("ignore:.*Took this line for data")
@pytest.mark.parametrize(
    "texts",
    [
        ["refund", "crash", "hello"],
        ["charged twice", "app crashes"],
        ["hi", "well, thanks", "ok, bye"],
        ["a, b", "c, d"],
    ],
)
def test_one_column_without_a_header_loses_no_text(write, texts):
    assert read_texts(write("a.csv", "\n".join(texts))) == texts


def test_a_table_named_txt_gets_no_answer_for_its_header(write):
    assert read_texts(write("a.txt", "id,text\n1,charged twice\n2,app crashes\n")) == ["charged twice", "app crashes"]


def test_a_first_row_without_a_label_is_no_title(write):
    content = "no label yet,\n" + table("{text},{label}").partition("\n")[2]
    assert read_texts(write("a.csv", content)) == ["no label yet", *TEXTS]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("cell", "text"),
    [(r'"it says \"error\""', 'it says "error"'), (r'"15\", ok"', '15", ok'), (r'"C:\\ \"x\"' + '\ny"', 'C:\\ "x"\ny')],
)
def test_quotes_may_be_escaped_with_a_backslash(write, separator, cell, text):
    content = table("{text},{label}", ROWS, separator) + f"{cell}{separator}bug\npath\\{separator}bug\n"
    assert read_rows(write("a.csv", content)) == [*ROWS, ("bug", text), ("bug", "path\\")]


def test_a_backslash_before_a_doubled_or_closing_quote_is_text(write):
    content = 'text,label\n"a, C:\\",bug\n"say \\""x\\"", ok",bug\n'
    assert read_rows(write("a.csv", content)) == [("bug", "a, C:\\"), ("bug", 'say \\"x\\", ok')]


@pytest.mark.parametrize(
    "tails", [[", please", "", ", again, and again"], [", please"], [",thanks", ",cheers"], [", please", ", thanks"]]
)
def test_a_space_after_the_label_is_no_separator(write, tails):
    content = "".join(f"{row % 2} charged {row} times{tails[row % len(tails)]}\n" for row in range(30))
    with pytest.raises(DataFileError, match="tab, comma, semicolon or bar"):
        read_rows(write("a.txt", content))


def test_a_title_of_two_cells_above_a_header_of_common_names(write):
    content = "Export,March\nsentiment,review\n" + table("{label},{text}").partition("\n")[2]
    with pytest.warns(UserWarning, match="skipped those above"):
        assert read_rows(write("a.csv", content)) == ROWS


@pytest.mark.parametrize("n_columns", [16_384, 16_385])
def test_the_limit_on_columns(write, n_columns):
    path = write(
        "a.csv",
        "".join(",".join([*map(str, range(n_columns - 2)), *last]) + "\n" for last in (["text", "label"], "ab")),
    )
    if n_columns == 16_384:
        assert read_rows(path) == [("b", "a")]
    else:
        with pytest.raises(DataFileError, match="limit of 16,384 columns"):
            read_rows(path)


@pytest.mark.parametrize(
    ("header", "last"), [("text,id", "Average,30"), ("product,text", "Acme Pro,"), ("text,label", "a, b")]
)
def test_a_last_line_that_may_be_a_row_gets_an_answer(write, header, last):
    assert len(read_texts(write("a.csv", f"{header}\n" + "".join(f"a {n},b\n" for n in range(9)) + last))) == 10


def test_a_total_among_other_rows_gets_a_warning(write):
    path = write("a.csv", table("{text},{label}", [(390, "Yhteensä"), (19.5, "Keskiarvo"), *PRICES]))
    with pytest.warns(UserWarning, match="390 is the sum of all the others, or nearly"):
        read_rows(path, task="regress")


@pytest.mark.parametrize("text", ["my order is\n12345", "Steps:\n1. open\n2. tap\n3. crash", "Hi,\na\nb\nc\nd\ne"])
def test_one_column_from_pandas_with_one_cell_of_several_lines(tmp_path, text):
    pd.DataFrame({"text": ["refund", text, "crash"]}).to_csv(tmp_path / "a.csv", index=False)
    assert read_texts(tmp_path / "a.csv") == ["refund", text, "crash"]


def test_escapes_in_the_first_rows_hold_for_the_whole_file(write, any_block_size):
    content = 'text,label\n"say \\"hi\\" x",a\n' + "plain,b\n" * 20 + '"screen 15\\"",b\n"first\nis 15\\" wide",a\n'
    assert [text for _, text in read_rows(write("a.csv", content))[-2:]] == ['screen 15"', 'first\nis 15" wide']
