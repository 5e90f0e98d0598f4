"""Timing calls and processes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastml.runtime.threads import thread_count

THREADS = thread_count(None)
_MAX_RUNS, _ENOUGH_SECONDS = 7, 3.0


class Timed(NamedTuple):
    seconds: float
    result: Any


class Usage(NamedTuple):
    seconds: float
    peak_mb: float


def best_of_several(run: Callable[[], Any]) -> Any:
    """The fastest of as many runs as fit in a few seconds. A slow one is not repeated."""
    start = time.perf_counter()
    best = run()
    for _ in range(_MAX_RUNS - 1):
        if time.perf_counter() - start > _ENOUGH_SECONDS:
            break
        best = min(best, run(), key=lambda outcome: outcome.seconds)
    return best


def timed_once(function: Callable[..., Any], *args: Any) -> Timed:
    start = time.perf_counter()
    result = function(*args)
    return Timed(time.perf_counter() - start, result)


def timed(function: Callable[..., Any], *args: Any) -> Timed:
    return best_of_several(lambda: timed_once(function, *args))


def timed_fastml(model: Any, method: str, *args: Any) -> tuple[Timed, Timed]:
    """A method with its kernels compiled: on all threads, and on one."""
    getattr(model, method)(*args)
    return tuple(timed(getattr(model.set_params(n_jobs=n_jobs), method), *args) for n_jobs in (THREADS, 1))


def agreement(ours: tuple[np.ndarray, np.ndarray], theirs: tuple[np.ndarray, np.ndarray]) -> float:
    """The share of our neighbours that are theirs too, or that tie with theirs at that rank."""
    is_shared = (ours[1][:, :, None] == theirs[1][:, None, :]).any(axis=2)
    return float(np.mean(is_shared | np.isclose(ours[0], theirs[0], rtol=1e-6, atol=1e-6)))


def run_python(*arguments: object, **environment: str) -> Usage:
    """One new Python process, from its start to its exit."""
    return run_program(sys.executable, *arguments, **environment)


def run_program(*arguments: object, **environment: str) -> Usage:
    command = [sys.executable, Path(__file__).with_name("launcher.py"), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command[2:])} failed:\n{done.stderr}")
    return Usage(*map(float, done.stdout.split()))


def fastml_train(file: Path, model: Path, *options: str) -> Usage:
    """The whole command, with a warm compile cache."""
    arguments = "-m", "fastml", "train", file, "-o", model, *options
    run_python(*arguments)
    return best_of_several(lambda: run_python(*arguments))


def fastml_test(model: Path, file: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "fastml", "test", model, file, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
