import datetime
import gzip
import io
import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastml.core.columns import Columns
from fastml.core.errors import DataFileError
from fastml.io.columns import Wanted
from fastml.io.formats import read_batches
from fastml.io.lines import piped_lines
from tests.io.reading import columns_of, read_rows

ROWS = [("home office", "a desk"), ("NA", 'a "b",\nc'), ("007", ""), ("1.0", "😍"), ("1", "x"), ("2024-01-02", "y")]
FRAME = pd.DataFrame(ROWS, columns=["Label", "Text"])
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "a.tsv.bz2": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json.txt": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.parquet": lambda path: FRAME.to_parquet(path, row_group_size=2),
    "categories.parquet": lambda path: FRAME.astype("category").to_parquet(path, index=True),
    "polars.parquet": lambda path: pl.from_pandas(FRAME).write_parquet(path),
    "pages.parquet.gz": lambda path: FRAME.to_parquet(path, compression="gzip"),
    "wrapped.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "part-0000": lambda path: FRAME.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_the_labels_spelling(tmp_path, rows_of, texts_of, name):
    WRITERS[name](path := tmp_path / name)
    assert rows_of(path) == ROWS
    assert columns_of(path) == Columns(("Text",), (), "Label")
    assert texts_of(path, remembered=columns_of(path)) == list(FRAME["Text"])


def test_json_values_are_spelled_as_in_the_file(write, rows_of, any_block_size):
    labels = ["1", "1.0", "1.50", "1e3", "true", "9" * 5000]
    content = "\ufeff" + "".join(f'{{"label": {label}, "text": 5}}\r\n\r\n' for label in labels)
    assert rows_of(write("a.jsonl", content)) == [(label, "5") for label in labels]


def test_json_rows_may_lack_values(write):
    records = [{"text": "a"}, {"text": "b", "label": float("nan")}, {"text": None, "label": "x"}, {"label": "y"}]
    with pytest.warns(UserWarning, match="line 4: The key 'text' is missing"), pytest.warns(match="out 2 row"):
        assert read_rows(write("a.jsonl", "\n".join(map(json.dumps, records)))) == [("x", ""), ("y", "")]


def test_half_an_emoji_becomes_the_replacement_character(write, rows_of):
    assert rows_of(write("a.jsonl", r'{"text": "cut \ud83d", "label": "\ud83d"}')) == [("\ufffd", "cut \ufffd")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a", "label": "b",}', "not valid JSON at character 2[78]"),
        ('[{"text": "a", "label": "b"}]', "not a JSON object"),
        ('{"text": "a"}, {"text": "b"}\n{"text": ["c"\n"d"]}', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"text": "a", "label": ["b", ["c"]]}', "nested values"),
        ('{"text": {"title": "a"}, "label": "b"}', "--text"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_json_line_is_named(write, line, message):
    with pytest.raises(DataFileError, match=f"line 3: .*{message}"):
        read_rows(write("a.jsonl", f'{{"text": "a", "label": "b"}}\n\n{line}\n'))


@pytest.mark.parametrize(
    ("labels", "spelled"),
    [
        ([1, None, 2], ["1", "2"]),
        ([1.0, float("nan"), 2.5], ["1.0", "2.5"]),
        ([True, None, False], ["true", "false"]),
        ([b"a", None, b"b"], ["a", "b"]),
        ([datetime.date(2024, 1, 2), None, datetime.date(2024, 2, 1)], ["2024-01-02", "2024-02-01"]),
    ],
)
def test_parquet_labels_of_any_plain_type(tmp_path, rows_of, labels, spelled):
    pq.write_table(pa.table({"text": ["a", "b", None], "label": labels}), path := tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="out 1 row"):
        assert rows_of(path) == list(zip(spelled, ["a", ""], strict=True))


def test_parquet_that_cannot_be_used(write, tmp_path):
    pq.write_table(pa.table({"text": ["a"], "label": [{"b": "c"}]}), path := tmp_path / "a.parquet")
    with pytest.raises(DataFileError, match="holds struct"):
        read_rows(path)
    with pytest.raises(DataFileError, match="Name a column of strings"):
        read_rows(path, text="label", label="text")
    with pytest.raises(DataFileError, match="cut short"):
        read_rows(write("b.parquet", path.read_bytes()[:-20]))


@pytest.mark.parametrize("name", ["a.txt", "a.train", "a.csv"])
def test_fasttext_lines(write, rows_of, texts_of, any_block_size, name):
    path = write(name, "\ufeff__label__007 a, b\r\n\r\nlast __label__NA\nmy__label__x\n__label__1.0\tc")
    with pytest.warns(UserWarning, match=r"Left out 1 row with no label\.$"):
        assert rows_of(path) == [("007", "a, b"), ("NA", "last"), ("1.0", "c")]
    assert texts_of(path) == ["a, b", "", "last", "my__label__x", "c"]


@pytest.mark.parametrize("text", ["odd", "even"])
def test_a_lone_label_is_found_at_any_place(write, texts_of, text):
    assert texts_of(write("a.txt", f"{text} __label__a\nplain\n")) == [text, "plain"]


def test_fasttext_lines_have_no_columns(write):
    path = write("a.txt", "__label__a one\n__label__a __label__b two\n")
    with pytest.raises(DataFileError, match="Leave out --text"):
        read_rows(path, text="body")


def test_a_txt_file_is_plain_lines_unless_it_is_clearly_a_table(write, texts_of):
    lines = ["text, call or write", "", '"a quote', "a\rb\u2028c\x0cd", "label"]
    assert texts_of(write("a.txt", "\n".join(lines))) == lines
    assert texts_of(write("a.txt", '{"braces" are text too\n')) == ['{"braces" are text too']
    assert len(texts_of(write("a.txt", "see you\nmy context, label it\nname, text, label\nwin, now, free\n"))) == 4
    assert texts_of(write("a.txt", "")) == []
    assert texts_of(write("a.txt", "a\tb\nc\td\n")) == ["a\tb", "c\td"]
    assert texts_of(write("a.txt", "ham\thi\nham\tbye\nspam\twin\nham\tok\n")) == ["hi", "bye", "win", "ok"]
    assert texts_of(write("a.txt", "id\ttext\n1\tgood\n")) == ["good"]
    assert texts_of(write("a.txt", "id;body\n1;good\n"), text="body") == ["good"]


@pytest.mark.parametrize(("name", "remedy"), [("a.xlsx", "Save the sheet as CSV"), ("a.csv.zip", "Unpack it")])
def test_other_formats_are_refused_with_a_remedy(write, name, remedy):
    with pytest.raises(DataFileError, match=remedy):
        read_rows(write(name, b"PK\x03\x04\xff"))


@pytest.mark.parametrize(
    ("cells", "spelled"),
    [
        (pa.array(["a", None, "b"]), ["a", "", "b"]),
        (pa.array(["a", None, "b"], pa.string_view()), ["a", "", "b"]),
        (pa.array(["b", None, "b"]).dictionary_encode(), ["b", "", "b"]),
        (pa.array([None, None, None], pa.string()).dictionary_encode(), ["", "", ""]),
        (pa.array([2**64 - 1, None, 7], pa.uint64()), [str(2**64 - 1), "", "7"]),
        (pa.array([0.1, None, 2], pa.float32()), ["0.1", "", "2.0"]),
        (pa.array([True, None, False]), ["true", "", "false"]),
        (pa.nulls(3), ["", "", ""]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_parquet_inputs_of_any_plain_type(tmp_path, texts_of, cells, spelled):
    pq.write_table(pa.table({"text": cells, "shop": cells}), path := tmp_path / "a.parquet")
    assert texts_of(path, category="shop") == list(zip(spelled, spelled, strict=True))


@pytest.mark.parametrize("lists", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_parquet_spells_labels_in_lists_as_it_does_alone(tmp_path, lists):
    labels = pa.array([[0.1, 2], [], [0.1]], lists(pa.float32()))
    try:
        pq.write_table(pa.table({"text": ["a", "b", "c"], "label": labels}), path := tmp_path / "a.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("This pyarrow cannot write such lists.")
    [batch] = read_batches(path, Wanted())
    assert [batch.labels.values[code] for code in batch.labels.codes] == [("0.1", "2.0"), (), ("0.1",)]


def test_a_long_text_that_parquet_stores_once_does_not_fill_the_memory(tmp_path):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 300), ["word " * 200_000])
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a.parquet", store_schema=False)
    assert next(read_batches(path, Wanted(needs_labels=False))).inputs[0].nbytes < 2**26


def test_training_files_are_read_without_the_slow_imports(tmp_path):
    frame = pd.DataFrame({"text": ["a", None, "c"], "label": ["x", "y", None], "shop": [1, None, 2]})
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.astype("category").to_parquet(tmp_path / "b.parquet")
    script = (
        "import sys; from fastml.io.labelled import Wanted, labelled_batches;"
        "print(len(list(labelled_batches(sys.argv[1:], Wanted(category=('shop',)), None))),"
        "*{'pandas', 'pyarrow.compute', 'scipy.sparse'} & set(sys.modules))"
    )
    command = [sys.executable, "-W", "ignore", "-c", script, *tmp_path.iterdir()]
    assert subprocess.check_output(command, text=True) == "3\n"


def test_piped_lines_are_texts_even_if_they_look_like_a_table():
    with pytest.warns(UserWarning, match="standard input, line 1: This looks like a header"):
        [batch] = piped_lines(io.BytesIO(b'id;"Text"\n\n1;good\n'), Wanted(needs_labels=False), "utf-8")
    assert batch.inputs[0].to_pylist() == ['id;"Text"', "", "1;good"]
    with pytest.raises(DataFileError, match="Give a table with 'a', 'b'"):
        next(piped_lines(io.BytesIO(b"x\n"), Wanted(remembered=Columns(("a", "b"))), "utf-8"))


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_json_array_is_called_one(write, gap):
    with pytest.raises(DataFileError, match=r"a JSON array\. Write one object in each line"):
        read_rows(write("a.json", f'[{gap}{{"text": "a", "label": "b"}}{gap}]'))
