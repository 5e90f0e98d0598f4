import json

import pytest

from fastml.core.errors import DataFileError
from tests.io.reading import read_rows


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


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_json_array_is_refused_with_a_remedy(write, gap):
    with pytest.raises(DataFileError, match=r"a JSON array\. Write one object in each line"):
        read_rows(write("a.json", f'[{gap}{{"text": "a", "label": "b"}}{gap}]'))
