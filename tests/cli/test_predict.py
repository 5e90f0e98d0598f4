"""The options of `fastml predict` that only the command has. tests/tools/batch covers the tables themselves."""

import json

import pytest


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "in.csv").write_text('id,body\n007,rain snow\n"a\tb\x1b",\n')
    return path


def test_kept_cells_lead_each_line_and_an_abstention_is_empty(command, model, table):
    result = command("predict", model, table, "--keep", "id", "--min-confidence", 0.9)
    assert result == (0, "007\tEU\na\\tb\\x1b\t\n", "Abstained on 1 of 2 rows (50.0%).\n")
    assert command("predict", model, table, "--min-confidence", 0.9, "-o", "-").out == "EU\n\n"


def test_kept_cells_are_keys_in_json(command, model, table):
    out = command("predict", model, table, "--keep", "id", "--min-confidence", 0.9, "--json").out
    assert [list(json.loads(line).values())[:2] for line in out.splitlines()] == [["007", "EU"], ["a\tb\x1b", None]]


def test_piped_lines_to_a_file(command, model, tmp_path):
    result = command("predict", model, "--keep", "text", "-o", (output := tmp_path / "a.csv"), stdin=b"spy\n")
    assert result == (0, "", f"Wrote 1 row to {output}.\n")
    assert output.read_text().startswith("text,label,probability\nspy,007,0.9")


def test_json_needs_a_name_to_match(command, model, table):
    assert command("predict", model, table, "--json", "-o", table.with_name("a.csv")).status == 2
    assert command("predict", model, table, "--json", "-o", table.with_name("a.jsonl")).status == 0


def test_the_file_behind_standard_input_is_not_replaced(spawn, model, table):
    with table.open("rb") as stdin, spawn("-m", "fastml", "predict", model, "-o", table, stdin=stdin) as process:
        assert b"is the input" in process.stderr.read()
    assert table.read_text().startswith("id,body")
