import re
import shutil
import warnings
from pathlib import Path

import pytest

import fastml

FILES = {
    "one-class.csv": b"text,label\na,x\nb,x\n",
    "latin.csv": b"text,label\ncaf\xe9,x\nb,y\n",
    "ragged.csv": b"text,label\na,x\nb,c,y\n",
    "empty": b"",
    "columns.json": b'{"text":{"0":"a","1":"b"},"label":{"0":"x","1":"y"}}',
    "table.feather": b"ARROW1\0\0",
}


@pytest.fixture(autouse=True)
def in_a_folder_of_files(tmp_path, monkeypatch, tickets, model):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tickets, "a.csv")
    shutil.copy(model, "m")
    Path("link.csv").symlink_to("a.csv")
    fastml.HashingVectorizer().fit(["a"]).save("vectorizer")
    for name, content in FILES.items():
        Path(name).write_bytes(content)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("trian", 2, "No such command"),
        ("train a.csv", 2, "Missing option '-o'.*See 'fastml train --help'"),
        ("train a.csv -o m --threads 0", 2, "--threads"),
        ("predict m --text body", 2, "need a FILE"),
        ("train absent.csv -o m", 1, "absent.csv: No such file"),
        ("train . -o m", 1, "another format"),
        ("train a.csv -o m", 1, "The columns are 'id', 'body', 'topic'"),
        ("train a.csv -o m --text body --label id", 1, "wrong column"),
        ("train one-class.csv -o m", 1, "one-class.csv: .*two classes"),
        ("train latin.csv -o m", 1, "latin.csv, line 2: .*--encoding"),
        ("train ragged.csv -o m", 1, "ragged.csv, line 3"),
        ("train empty -o m", 1, "empty: The file is empty"),
        ("train ragged.csv -o absent/m", 1, "Cannot write absent/m"),
        ("train a.csv -o .", 1, "is a folder"),
        ("train a.csv -o link.csv", 1, "is the training file"),
        ("train a.csv -o ragged.csv", 1, "exists and does not look like a model"),
        ("train a.csv -o m --label id --label topic", 2, "--label takes one column"),
        ("train columns.json -o m", 1, "orient=.records."),
        ("train table.feather -o m", 1, "Save the table as Parquet"),
        ("test a.csv m", 1, "a.csv: .*model"),
        ("test empty a.csv", 1, "empty: .*empty"),
        ("test vectorizer a.csv", 1, "works only in Python"),
        ("predict absent", 1, "absent: No such file"),
        ("predict m", 1, "standard input, line 1.*--encoding"),
        ("explain m", 1, "not UTF-8"),
        ("explain m caf\udce9", 1, "not UTF-8"),
    ],
    ids=ascii,
)
def test_a_mistake_gives_one_line_and_changes_no_file(command, line, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = command(*line.split(), stdin=b"caf\xe9\n")
    assert (result.status, result.out) == (status, "")
    assert re.fullmatch(f"Error: .*{message}.*\n", result.err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_line_break_in_a_name_does_not_break_the_message(command):
    assert command("train", "a\nb", "-o", "m").err == "Error: a\\nb: No such file or directory.\n"


def test_a_table_on_standard_input_is_pointed_out(command):
    result = command("predict", "m", stdin=b"id,body\n1,desk\n")
    assert (result.status, result.out.count("\n")) == (0, 2)
    assert "line 1: This looks like a header" in result.err


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Check `label` or `min_confidence`.", "Check --label or --min-confidence."),
        ("Use `SparseRanker`.", "Use --task rank."),
        ('Add `task="regress"`, `top=3` or `tune=True`.', "Add --task regress, --top 3 or --tune."),
        ("Set the parameters of `classifier`, or `C=1`.", "Set the parameters of `classifier`, or `C=1`."),
        ("`text` names 'a', but the columns are '`text`'.", "--text names 'a', but the columns are '`text`'."),
    ],
)
def test_parameters_in_library_messages_become_flags(command, monkeypatch, message, expected):
    def fit_file(*_, **__):
        warnings.warn(message, stacklevel=1)
        raise ValueError(message)

    monkeypatch.setattr(fastml.TextClassifier, "fit_file", fit_file)
    assert command("train", "a.csv", "-o", "m").err == f"Warning: {expected}\nError: {expected}\n"
