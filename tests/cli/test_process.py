"""What only a process of its own can show: imports, pipes, signals and terminals."""

import os
import pty
import re
import signal
import termios
from contextlib import suppress

import numba
import pytest

import fastml
from fastml.cli.console import announcing_compilation

LIST_MODULES = """
import shlex, sys
from fastml.cli.main import run
assert not any(run(shlex.split(line)) for line in sys.argv[1:])
print("\\nmodules", *sys.modules)
"""


@pytest.fixture
def predicting(spawn, model):
    """`fastml predict` on a pipe, once it has answered a first line."""
    with spawn("-m", "fastml", "predict", model, bufsize=0) as process:
        process.stdin.write(b"rain\n")
        assert process.stdout.readline() == b"EU\n"
        yield process


def modules_after(spawn, *lines):
    out, err = spawn("-c", LIST_MODULES, *lines).communicate()
    assert b"\nmodules " in out, err
    return set(out.decode().splitlines()[-1].split())


def complaints(process):
    return [line for line in process.stderr if not line.startswith(b"Compiling")]


def test_help_loads_nothing_heavy(spawn):
    assert not modules_after(spawn, "", "--help", "train -h", "--version") & {"numba", "numpy", "pyarrow"}


def test_version(command):
    assert command("--version") == (0, f"fastml {fastml.__version__}\n", "")


def test_the_commands_load_no_slow_library(spawn, tickets, tmp_path):
    model = tmp_path / "m"
    (other := tmp_path / "a.jsonl").write_text('{"text": "rain", "label": "EU"}\n{"text": null}\n')
    lines = [f"{name} '{model}' '{path}'" for name in ("test", "predict", "explain") for path in (tickets, other)]
    modules = modules_after(spawn, f"train '{tickets}' -o '{model}' --text body --label topic", *lines)
    assert not modules & {"pandas", "pyarrow.compute", "scipy.sparse", "sklearn", "tqdm"}


def test_train_counts_rows_without_a_label_and_claims_no_accuracy_from_two(spawn, tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\ngood,pos\nbad,neg\nodd,\nodder,\n")
    with spawn("-m", "fastml", "train", path, "-o", tmp_path / "m") as process:
        (warning,) = complaints(process)
        assert re.fullmatch(rb"Warning: .*a\.csv: .* 2 rows with no label.*\n", warning)
        assert b"too few rows" in process.stdout.read()


def test_predict_answers_each_line_at_once_and_ends_quietly_when_its_reader_leaves(predicting):
    predicting.stdin.write(b"spy\n")
    assert predicting.stdout.readline() == b"007\n"
    predicting.stdout.close()
    predicting.stdin.write(b"desk\n")
    assert (complaints(predicting), predicting.wait()) == ([], 141)


def test_ctrl_c_is_quiet(predicting):
    predicting.send_signal(signal.SIGINT)
    assert (complaints(predicting), predicting.wait()) == ([], 130)


def test_labels_keep_their_spelling_in_an_ascii_locale(spawn, tmp_path):
    fastml.TextClassifier().fit(["好", "差"], ["très bon", "nul"]).save(tmp_path / "m")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, _ = spawn("-m", "fastml", "predict", tmp_path / "m", environment=locale).communicate("好\n".encode())
    assert out.decode() == "très bon\n"


def test_a_terminal_gets_progress_bars(spawn, tickets, model):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with spawn("-m", "fastml", "test", model, tickets, stderr=terminal) as process, os.fdopen(screen, "rb", 0) as shown:
        os.close(terminal)
        content = b""
        with suppress(OSError):  # Linux's way of saying that the other end has closed.
            while chunk := shown.read(4096):
                content += chunk
        assert b"Testing" in content
        assert b"Testing" not in process.stdout.read()


def test_compiling_is_announced_once_and_only_if_it_happens(capsys):
    double = numba.njit(lambda number: 2 * number)
    for n_notes in 1, 0:
        with announcing_compilation():
            double(1), double(1.5)
        assert capsys.readouterr().err.count("Compiling") == n_notes
