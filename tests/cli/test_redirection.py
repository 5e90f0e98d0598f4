"""No command prints into a file that it reads."""

import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from fastml.cli.main import run


@pytest.fixture(autouse=True)
def inputs(model, tickets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(model, "m")
    shutil.copy(tickets, "a.csv")
    Path("mail").mkdir()
    for name in "in.txt", "mail/1.txt":
        Path(name).write_text("rain snow\n")
    Path("link.txt").symlink_to("in.txt")


def appending(line, output, monkeypatch):
    """The status of `fastml line < in.txt >> output`."""
    with Path("in.txt").open() as stdin, Path(output).open("a") as stdout, redirect_stdout(stdout):
        monkeypatch.setattr(sys, "stdin", stdin)
        return run(line.split())


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("predict m in.txt", "in.txt"),
        ("predict m link.txt", "in.txt"),
        ("predict m", "in.txt"),
        ("predict m in.txt", "m"),
        ("predict m mail", "mail/1.txt"),
        ("explain m", "in.txt"),
        ("test m a.csv", "a.csv"),
        ("train in.txt --valid a.csv -o new.model", "a.csv"),
        ("compare a.csv", "a.csv"),
        ("cluster in.txt -k 1", "in.txt"),
        ("similar a.csv --to in.txt", "in.txt"),
    ],
)
def test_standard_output_must_not_be_an_input(line, output, monkeypatch, capsys):
    before = Path(output).read_bytes()
    assert appending(line, output, monkeypatch) == 1
    assert "both an input and standard output" in capsys.readouterr().err
    assert Path(output).read_bytes() == before


def test_other_files_may_be_appended_to(monkeypatch):
    for line in "predict m", "predict m in.txt", "predict m mail":
        assert appending(line, "out.txt", monkeypatch) == 0
    assert Path("out.txt").read_text() == "EU\n" * 3
