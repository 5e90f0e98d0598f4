"""After `warmup`, new processes compile nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastml

SERVE = """
import io, sys
import numpy as np, pandas as pd, polars as pl, pyarrow as pa
from numba.core import event
import fastml
from fastml.cli.main import run

texts = ["wet storm", "Über 晴れ 😀", None, "hot " * 50_000]
pl.DataFrame({"id": range(4), "text": texts}).write_parquet("in.parquet")
with event.install_recorder("numba:compile") as compiled:
    model = fastml.load("m.model")
    columns = [texts, texts[:1], [], np.array(texts), pa.array(texts), pa.chunked_array([texts, texts])[1:]]
    columns += [pd.Series(texts), pd.Series(texts, dtype=object), pd.DataFrame({"text": texts}), pl.Series(texts)]
    for X in columns:
        model.predict(X), model.predict_proba(X), model.predict_top(X, 2)
    model.explain(texts[0]), model.explain(texts[1], "007")
    sys.stdin = io.TextIOWrapper(io.BytesIO("wet é\\n".encode()))
    for line in "predict m.model", "predict m.model in.parquet --keep id -o a.csv", "explain m.model wet":
        assert run(line.split()) == 0
assert not compiled.buffer, {event.data["dispatcher"] for _, event in compiled.buffer}
"""
# A kernel from the cache counts too, so this needs no empty cache.
NO_NEW_SIGNATURE = """
import gc
import numpy as np
from numba.core.dispatcher import Dispatcher
import fastml
from fastml.tools.warmup import precompile

def signatures():
    return {(x.__name__, own) for x in gc.get_objects() if issubclass(type(x), Dispatcher) for own in x.signatures}

model = fastml.load("m.model")
precompile(model.model_)
before = signatures()
X = ["wet storm", "", "hot é"] * 200 if model.model_.reads_text else np.eye(600, 3)
for rows in X[:1], X[:3], X:
    model.predict(rows), model.predict_proba(rows), model.predict_top(rows, 1), model.predict_top(rows, 9)
if model.model_.reads_text:
    model.explain("wet storm"), model.explain("hot é", model.classes_[0])
assert not signatures() - before, signatures() - before
"""


def python(*arguments, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment = inherited | {"PYTHONPATH": str(Path("site").absolute()), "NUMBA_OPT": "1"} | settings
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_an_image_compiles_nothing_on_another_cpu_with_no_right_to_write(model):
    model.save("m.model")
    shutil.copytree(Path(fastml.__file__).parent, "build/fastml", ignore=shutil.ignore_patterns("__pycache__"))
    built = python("-m", "fastml", "warmup", "m.model", PYTHONPATH="build", NUMBA_CPU_NAME="generic")
    assert (built.returncode, built.stderr) == (0, "")
    assert str(Path("build/fastml/__pycache__")) in built.stdout

    # A later stage of the build copies the package, and its files get new dates.
    shutil.copytree("build", "site", copy_function=shutil.copy)
    Path("site/fastml/__pycache__").chmod(0o555)
    served = python("-c", SERVE)
    assert served.returncode == 0, served.stderr


@pytest.mark.filterwarnings("ignore:No threshold is sure")
@pytest.mark.parametrize("kind", ["two classes", "label sets", "compressed", "external", "numeric rows"])
def test_precompile_covers_prediction_top_k_and_explanation(rows, kind):
    X, y = rows
    model = fastml.TextClassifier()
    if kind == "two classes":
        y = [label == y[0] for label in y]
        model.set_params(precision={True: 0.6})
    elif kind == "label sets":
        y = [[label, "any"] for label in y]
    elif kind == "compressed":
        X = [f"{text} {' '.join(f'n{row}x{i}' for i in range(30))}" for row, text in enumerate(X)]
        model.set_params(max_size="20kB")
    elif kind == "external":
        model.set_params(classifier=fastml.MultinomialNB())
    else:
        model, X = fastml.SparseClassifier(), [[len(label), row, 1] for row, label in enumerate(y)]
    model.fit(X, y).save("m.model")
    assert (model.unshrunk_held_out_ is not None) == (kind == "compressed")
    environment = os.environ | {"PYTHONPATH": str(Path(fastml.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", NO_NEW_SIGNATURE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("portable", "expected"), [(True, {None, "generic"}), (False, {None})])
def test_the_cpus_that_are_compiled_for(model, monkeypatch, portable, expected):
    targets = []
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.setattr("fastml.tools.warmup._run_subprocess", lambda model, folder, target: targets.append(target))
    assert fastml.warmup(model, portable=portable).is_dir()
    assert {target.get("NUMBA_CPU_NAME") for target in targets} == expected


def test_no_folder_to_store_in_is_an_error(model, monkeypatch):
    Path("file").touch()  # Permissions do not stop root, but nobody can make a folder where a file is.
    monkeypatch.setattr("fastml.runtime.jit_cache._folders", lambda: [Path("file/cache")])
    with pytest.raises(OSError, match="Set NUMBA_CACHE_DIR"):
        fastml.warmup(model)


def test_a_write_that_fails_is_an_error(model, monkeypatch):
    monkeypatch.setattr("fastml.tools.warmup.writable_folder", lambda: Path("gone").absolute())
    monkeypatch.setenv("NUMBA_CACHE_DIR", "gone")
    with pytest.raises(OSError, match=r"Cannot fill the compile cache in .*gone .*No such file"):
        fastml.warmup(model, portable=False)
