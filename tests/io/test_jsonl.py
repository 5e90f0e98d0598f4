import json

import pytest

from fastml.core.errors import DataFileError
from tests.io.reading import read_rows, read_texts


def test_json_values_keep_their_source_text(write, any_block_size):
    labels = ["1", "1.0", "1.50", "1e3", "true", "9" * 5000]
    content = "\ufeff" + "".join(f'{{"label": {label}, "text": 5}}\r\n\r\n' for label in labels)
    assert read_rows(write("a.jsonl", content)) == [(label, "5") for label in labels]


def test_json_rows_may_lack_values(write):
    records = [{"text": "a"}, {"text": "b", "label": float("nan")}, {"text": None, "label": "x"}, {"label": "y"}]
    with pytest.warns(UserWarning, match="line 4: The key 'text' is missing"), pytest.warns(match="out 2 row"):
        assert read_rows(write("a.jsonl", "\n".join(map(json.dumps, records)))) == [("x", ""), ("y", "")]


def test_a_lone_surrogate_becomes_the_replacement_character(write):
    assert read_rows(write("a.jsonl", r'{"text": "cut \ud83d", "label": "\ud83d"}')) == [("\ufffd", "cut \ufffd")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a", "label": "b",}', "not valid JSON at character 2[78]"),
        ('[{"text": "a", "label": "b"}]', "not a JSON object"),
        ('{"text": "a"}, {"text": "b"}\n{"text": ["c"\n"d"]}', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"text": "a", "label": ["b", ["c"]]}', "nested values"),
        ('{"text": {"title": "a"}, "label": "b"}', "`text`"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_json_line_is_named(write, line, message):
    with pytest.raises(DataFileError, match=f"line 3: .*{message}"):
        read_rows(write("a.jsonl", f'{{"text": "a", "label": "b"}}\n\n{line}\n'))


RECORDS = [{"text": 'a } "b" ]\n', "meta": {"by": [{}]}, "label": "x"}, {"label": 1.50, "text": "é😍"}] * 3


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_one_array(write, any_block_size, name, options):
    path = write(name, f"\ufeff\n{json.dumps(RECORDS, **options)}\n")
    assert read_rows(path) == [(str(record["label"]), record["text"]) for record in RECORDS]


def test_an_array_on_one_line_may_be_longer_than_a_row(write, monkeypatch):
    for module in "line_blocks", "jsonl":
        monkeypatch.setattr(f"fastml.io.{module}.MAX_ROW_BYTES", 1000)
    assert len(read_rows(write("a.json", json.dumps(RECORDS * 20_000)))) == 120_000


@pytest.mark.parametrize("end", ["", ",", ', {"text": "b', ', {"text": b}]', ", 7]", "] []", ' {"text": "b"}]'])
def test_a_broken_array_names_its_item(write, any_block_size, end):
    with pytest.raises(DataFileError, match=r"item 2: This is no valid JSON object"):
        read_rows(write("a.json", '[{"text": "a", "label": "b"}' + end))


def lines(write, *records):
    return write("a.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))


def test_an_object_of_scores(write):
    scores = [{"billing": 0.0, "bug": 1.0}, {"billing": True, "bug": False}, {"a": 0.4, "b": 0.35, "c": 0.25}, {}]
    with pytest.warns(UserWarning, match="Left out 1 row"):
        rows = read_rows(lines(write, *({"text": "x", "cats": cats} for cats in scores)))
    assert [label for label, _ in rows] == ["bug", "billing", "a"]
    scores = [{"a": 1, "b": 0.9}, {"a": 0, "b": 0}, {"a, b": 1}]
    rows = read_rows(lines(write, *({"text": "x", "cats": cats} for cats in scores)), task="multilabel")
    assert [labels for labels, _ in rows] == [["a", "b"], [], ["a, b"]]


@pytest.mark.parametrize(
    "label",
    [
        {"a": 3},
        {"label": 1, "confidence": 0.9},
        {"$numberInt": "1"},
        {"name": "bug"},
        [[0, 5, "ORG"]],
        [{"label": "a"}],
    ],
)
def test_other_nested_labels_are_refused(write, label):
    with pytest.raises(DataFileError, match=r"line 2: .*nested values.*`label`"):
        read_rows(lines(write, {"text": "x", "label": "a"}, {"text": "x", "label": label}))


def test_a_list_inside_an_object_beside_plain_labels(write):
    path = lines(write, {"text": "x", "label": "a"}, {"text": "y", "label": {"choices": ["a", "b"]}})
    assert read_rows(path) == [(["a"], "x"), (["a", "b"], "y")]


def test_rejected_rows_are_left_out(write):
    path = lines(
        write, *({"text": answer, "label": "bug", "answer": answer} for answer in ("accept", "reject", "ignore"))
    )
    with pytest.warns(UserWarning, match="2 rows whose 'answer' is"):
        assert read_rows(path) == [("bug", "accept")]
    assert len(read_rows(path, label="answer")) == len(read_texts(path)) == 3


def test_a_key_that_first_occurs_late_is_found(write):
    path = lines(
        write, *[{"text": "words " * 100, "source": "web"}] * 2000, {"text": "x", "source": "a", "Label": "bug"}
    )
    with pytest.warns(UserWarning, match="Left out 2,000 rows"):
        assert read_rows(path) == [("bug", "x")]
