"""The compile cache, seen from new processes that run a copy of the package with one small kernel added."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import fastml

HELPER = """
from fastml.runtime.jit import inlined

@inlined
def offset():
    return 1
"""
PROBE = """
import numpy as np

from fastml.runtime.jit import kernel
from fastml.core.losses import Logistic, slope
from fastml.helper import offset

@kernel
def probe(loss, values, i):
    return values[i] + offset() + slope(loss, 0.0, 1.0)

def main(dtype, index):
    try:
        answer = probe(Logistic(), np.arange(10, 20, dtype=dtype)[:2], index)
    except IndexError:
        answer = "IndexError"
    print(answer, sum(probe.stats.cache_misses.values()))
"""


class Outcome(NamedTuple):
    answer: str
    compilations: int


def run(root, dtype="float64", index=0, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # Python's own cache would miss an edit that keeps a file's size within the same second.
    command = [sys.executable, "-B", "-W", "error", "-c", f"from fastml.probe import main; main({dtype!r}, {index})"]
    answer, compilations = subprocess.check_output(command, cwd=root, env=inherited | settings, text=True).split()
    return Outcome(answer, int(compilations))


def cached(root):
    return sorted(root.rglob("*.kernel"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    package = root / "fastml"
    shutil.copytree(Path(fastml.__file__).parent, package, ignore=shutil.ignore_patterns("__py*"))
    for name, source in {"__init__": "", "helper": HELPER, "probe": PROBE}.items():
        (package / f"{name}.py").write_text(source)
    assert run(root) == ("10.5", 1)
    return root


@pytest.fixture
def root(original, tmp_path):
    """A copy of the package whose kernel has been compiled once."""
    return shutil.copytree(original, tmp_path / "copy")


def test_second_process_compiles_nothing(root):
    assert run(root) == ("10.5", 0)


def test_each_signature_has_its_own_file(root):
    assert run(root, "int32") == ("10.5", 1)
    assert len(cached(root)) == 2
    assert run(root, "int32") == ("10.5", 0)


def test_edited_helper_in_another_file_takes_effect_and_old_code_is_deleted(root):
    [old] = cached(root)
    (root / "fastml/helper.py").write_text(HELPER.replace("return 1", "return 2"))
    assert run(root) == ("11.5", 1)
    [new] = cached(root)
    assert new != old


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:]],
    ids=["empty", "one bit"],
)
def test_damaged_file_is_replaced(root, damage):
    [path] = cached(root)
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    assert run(root) == ("10.5", 1)
    assert path.read_bytes() != damaged


def test_bounds_checks_get_code_of_their_own(root):
    # Index 2 is past the end of the view, but within the array behind it.
    assert run(root, index=2, NUMBA_BOUNDSCHECK="1") == ("IndexError", 1)
    assert run(root, index=2, NUMBA_BOUNDSCHECK="1") == ("IndexError", 0)
    assert run(root, index=2) == ("12.5", 0)


def test_works_with_no_writable_folder(root):
    # Permissions do not stop root, but nobody can make a folder where a file is.
    blocked = root / "fastml/__pycache__"
    shutil.rmtree(blocked)
    blocked.touch()
    assert run(root, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ("10.5", 1)
    assert cached(root) == []


def test_code_for_any_cpu_serves_where_this_one_has_none(root):
    [own] = cached(root)
    assert run(root, NUMBA_CPU_NAME="generic") == ("10.5", 1)
    own.unlink()
    assert run(root) == ("10.5", 0)


def test_works_when_the_file_cannot_be_written(root):
    [path] = cached(root)
    path.unlink()
    path.mkdir()
    assert run(root) == ("10.5", 1)
