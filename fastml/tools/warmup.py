"""Filling the compile cache ahead of time, for this CPU and for any other."""

import io
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from fastml.core.errors import warn
from fastml.runtime.cache import PACKAGE_CACHE_DIR, PORTABLE_CPU, PORTABLE_FEATURES, writable_folder
from fastml.runtime.threads import parallel_map, thread_count
from fastml.tools.loading import as_auto_estimator


def warmup(model: Any, *, portable: bool = True) -> Path:
    """Compile and store all that it takes to load a model, predict and explain. Return the folder that holds it.

    `model` is a fitted text or sparse model, or anything that `load` takes. With `portable`, a second copy is compiled
    that runs on every CPU of this architecture. Raises `OSError` if the code cannot be stored.
    """
    as_auto_estimator(model).save(content := io.BytesIO())
    folder = writable_folder()
    if folder != PACKAGE_CACHE_DIR and not os.environ.get("NUMBA_CACHE_DIR"):
        warn(UserWarning, f"Only this user will find {folder}. For others, set NUMBA_CACHE_DIR now and when serving.")
    targets: list[dict[str, str]] = [{}]
    if portable and os.environ.get("NUMBA_CPU_NAME") != PORTABLE_CPU:
        targets.append({"NUMBA_CPU_NAME": PORTABLE_CPU, "NUMBA_CPU_FEATURES": PORTABLE_FEATURES})
    parallel_map(lambda target: _rehearse(content.getvalue(), folder, target), targets, thread_count(None))
    return folder


def _rehearse(model: bytes, folder: Path, target: dict[str, str]) -> None:
    """It takes a new process: Numba settles on its CPU at the start, and stores nothing that it holds already."""
    command = [sys.executable, "-P", "-m", "fastml.tools.precompile", str(folder)]
    environment = os.environ | target | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    done = subprocess.run(command, input=model, env=environment, capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise OSError(f"Cannot fill the compile cache in {folder} ({reason}).")
