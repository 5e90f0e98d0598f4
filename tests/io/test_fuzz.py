"""Any bytes give rows or a `DataFileError`. The functions in `reading` check the rows' invariants."""

import random
from collections import Counter

import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from tests.io.reading import read_rows, read_texts
from tests.io.tables import COLUMNS, WRITERS, random_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N_ROUNDS = 60
TASKS = [None, "classify", "multilabel", "regress"]
TOKENS = [
    *(bytes([byte]) for byte in b'",;\t|\r\n\n\n \0\x1f{}[]:\\-.123'),
    *b"text label __label__ sep= null NaN 1e999 1,5 word \\ud83d \xef\xbb\xbf \xc2\xa0 \xc2\x85 \xc2\xb2".split(),
    *(b'{"text": ', b', "label": ', b"}\n", b'"a"', b"text,label\n", b"a,b\n", b"a\tb\n", b"__label__a ", b"\r\n"),
]
CHOICES = [
    {},
    {},
    {"text": "2", "label": "1"},
    {"text": "1", "weight": "2"},
    {"category": "1"},
    {"model": Columns(("2",), (), "1")},
    {"encoding": "cp1252"},
    {"encoding": "utf-16"},
]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content))
        match rng.randrange(8):
            case 0:
                del content[at + 1 : at + rng.choice([2, 20, len(content)])]
            case 1:
                content[at:at] = rng.choice(TOKENS)
            case 2 | 3:
                content[at] ^= 1 << rng.randrange(8)
            case _:
                content[at] = rng.choice(b'",;\t\r\n \0{[a\x7f\xff')
    return bytes(content)


def outcome(path, task, options):
    try:
        n_texts = len(read_texts(path, **options))
    except DataFileError:
        n_texts = None
    try:
        n_rows = len(read_rows(path, task=task, **options))
    except DataFileError as error:
        return "error" if str(error).startswith(str(path)) and "\n" not in str(error) else str(error)
    return "rows" if n_texts is None or n_rows <= n_texts + 1 else "more rows to train on than to predict"


@pytest.mark.parametrize("name", ["a.csv", "excel.csv", "a.jsonl", "plain.parquet", "categories.parquet", "a.tsv.gz"])
def test_a_damaged_table(tmp_path, write, name):
    rng, outcomes = random.Random(name), Counter()
    for task in TASKS:
        WRITERS[name](random_table(name, task)[0][:6], path := tmp_path / name)
        clean = path.read_bytes()
        outcomes[outcome(path, task, COLUMNS)] += 1
        outcomes.update(outcome(write(name, mutated(clean, rng)), task, COLUMNS) for _ in range(N_ROUNDS // 4))
    assert set(outcomes) == {"rows", "error"}


@pytest.mark.parametrize(
    ("name", "clean"),
    [
        ("a.txt", b"__label__1 __label__2 one\n__label__1 two\nthree __label__3\n"),
        ("a.jsonl", b'{"text": "a", "label": [1, 2]}\n{"text": null, "label": 1}\n{"text": "b", "label": []}\n'),
        ("a.tsv", b'1\t"one"\n2\ttwo\n1\t"th\nree"\n1\tfour\n'),
        ("a.csv", b'label, text\n1, "a, b"\n2, c\n'),
    ],
    ids=["fastText", "JSON lists", "no header", "padded"],
)
def test_damaged_lines_and_random_tokens(write, any_block_size, name, clean):
    rng, outcomes = random.Random(name), Counter()
    for _ in range(N_ROUNDS):
        noise = rng.choice([b"", clean]) + b"".join(rng.choices(TOKENS, k=rng.randrange(30)))
        for content in noise, mutated(clean, rng):
            outcomes[outcome(write(name, content), rng.choice(TASKS), rng.choice(CHOICES))] += 1
    assert set(outcomes) == {"rows", "error"}
