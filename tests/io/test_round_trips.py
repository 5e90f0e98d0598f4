import random

import pandas as pd
import pytest

from tests.io.reading import columns_of, read_rows, read_texts
from tests.io.tables import COLUMNS, LABELS, WRITERS, random_table, random_text

pytestmark = pytest.mark.filterwarnings("ignore:.*which look like rows")


@pytest.mark.parametrize("task", [None, "multilabel", "regress"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_random_table_round_trips(tmp_path, any_block_size, name, task):
    for seed in range(2):
        frame, rows = random_table(f"{name} {task} {seed}", task)
        WRITERS[name](frame, path := tmp_path / name)
        assert read_rows(path, task=task, **COLUMNS) == rows
        assert read_texts(path, model=columns_of(path, **COLUMNS)) == [row[1:4] for row in rows]


def test_files_of_every_format_are_read_as_one(tmp_path):
    expected = []
    for seed, (name, write) in enumerate(WRITERS.items()):
        frame, rows = random_table(seed, None)
        write(frame.rename(columns=str.upper) if seed % 2 else frame, tmp_path / name)
        expected += rows
    paths = [tmp_path / name for name in WRITERS]
    assert read_rows(*paths, **COLUMNS) == expected
    assert columns_of(*paths, **COLUMNS) == (("subject", "body"), ("product",), "topic")


@pytest.mark.parametrize("seed", range(6))
def test_random_fasttext_lines_round_trip(write, any_block_size, seed):
    rng, labels = random.Random(seed), [label for label in LABELS if " " not in label]
    rows = [(rng.sample(labels, rng.randint(1, 3)), random_text(rng).replace("\n", "").strip()) for _ in range(40)]
    lines = [[*(f"__label__{label}" for label in labels), text] for labels, text in rows]
    lines = [[line[-1], *line[:-1]] if seed % 2 and rng.random() < 0.3 else line for line in lines]
    assert read_rows(write("a.txt", "\r\n".join(map(" ".join, lines))), task="multilabel") == rows


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "categories.parquet", "a.txt"])
def test_a_very_long_cell_round_trips(tmp_path, name):
    rows = [("a", 'long, 12" ' * 500_000 + "end"), ("b", "short"), ("a", "")]
    if name in WRITERS:
        WRITERS[name](pd.DataFrame(rows, columns=["label", "text"]), tmp_path / name)
    else:
        (tmp_path / name).write_text("".join(f"__label__{label} {text}\n" for label, text in rows))
    assert read_rows(tmp_path / name) == rows
