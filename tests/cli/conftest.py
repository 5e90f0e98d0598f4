import io
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import fastml
from fastml.cli.main import run

WORDS = {"home office": ["desk", "chair", "lamp"], "EU": ["rain", "snow", "wind"], "007": ["spy", "agent", "secret"]}


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command in this process."""

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return Result(status, out, "".join(line for line in err.splitlines(True) if not line.startswith("Compiling")))

    return command


@pytest.fixture(scope="session")
def spawn():
    """Start Python on this copy of fastml, with pipes for all three streams."""

    def spawn(*arguments, environment=None, **streams):
        environment = os.environ | {"PYTHONPATH": str(Path(fastml.__file__).parents[1])} | (environment or {})
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **streams)

    return spawn


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """A CSV file whose columns have to be named."""
    rng = random.Random(0)
    labels = rng.choices(list(WORDS), k=300)
    rows = [f"{row},the {' '.join(rng.choices(WORDS[label], k=5))},{label}\n" for row, label in enumerate(labels)]
    path = tmp_path_factory.mktemp("tickets") / "tickets.csv"
    path.write_text("id,body,topic\n" + "".join(rows))
    return path


@pytest.fixture(scope="session")
def model(tickets):
    path = tickets.with_suffix(".model")
    fastml.TextClassifier().fit_file(tickets, text="body", label="topic").save(path)
    return path
