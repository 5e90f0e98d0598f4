"""Any bytes give a `ModelFileError`, or a model that predicts without a stray index. `make test` checks the bounds."""

import io
import json
import random
import zipfile
from collections import Counter

import numpy as np
import pytest

import fastml
from fastml.core.errors import ModelFileError
from tests.test_estimators import CASES, outputs

pytestmark = pytest.mark.filterwarnings("ignore")

N_ROUNDS, N_ROWS = 60, 40
HEADER = "fastml.json"
VALUES = [None, True, 0, 1, -1, 2, 2**31, 2**32, 2**64, 0.5, 1e308, "", "x", [], [0], {"tuple": []}, {"dict": []}]


@pytest.fixture(scope="module", params=CASES)
def saved(request, tmp_path_factory):
    """The bytes of a small model, and rows for it."""
    params, X, y = CASES[request.param][:3]
    X, y = X[:N_ROWS], None if y is None else y[:N_ROWS]
    getattr(fastml, request.param)(**params).fit(X, y).save(path := tmp_path_factory.mktemp("fuzz") / "model")
    return path.read_bytes(), X[:5]


def outcome(path, content, X):
    path.write_bytes(content)
    try:
        model = fastml.load(path)
    except ModelFileError:
        return "refused"
    try:
        outputs(model, X)
        if hasattr(model, "predict"):
            model.predict(X)
    except ValueError:  # A sound model may be one for other rows, such as those of another width.
        return "misfit"
    return "predicts"


def with_damaged_bytes(content, rng):
    # Most of a file is weights, and its structure is near the ends.
    at = rng.choice([rng.randrange(len(content)), rng.randrange(200), len(content) - 1 - rng.randrange(100)])
    if rng.random() < 0.2:
        return content[:at]
    return content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


def with_altered_member(content, rng):
    """The zip is sound, so only the loader's own checks stand in the way."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([HEADER, rng.choice(list(members))])
    members[name] = (altered_header if name == HEADER else altered_array)(members[name], rng)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()


def altered_header(member, rng):
    header = json.loads(member)
    parent, key = rng.choice(list(places(header)))
    old = parent[key]
    near = (
        [old + 1, old - 1, old * 1000] if isinstance(old, int | float) else [old[:-1]] if isinstance(old, list) else []
    )
    parent[key] = rng.choice(near if near and rng.random() < 0.5 else VALUES)
    return json.dumps(header)


def places(node):
    """Where values are in a JSON tree. The start of a long list stands for all of it."""
    for key in node if isinstance(node, dict) else range(min(len(node), 16)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def altered_array(member, rng):
    array = np.load(io.BytesIO(member))
    match rng.randrange(6):
        case 0:
            array = rng.choice([array[:0], array[:-1], array[..., :-1], np.concatenate([array, array])])
        case 1:
            array = rng.choice([array.ravel(), array[None], array.T.copy(), array[::-1], np.zeros_like(array)])
        case 2:
            array = np.ones(array.shape, rng.choice(["?", "i1", "u4", "i8", "f2", "f4", "f8", "U1"]))
        case _ if array.size and array.dtype.kind in "iuf":
            limits = np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype)
            value = rng.choice([limits.min, limits.max, 0, array.max() + 1, array.flat[0]])
            array.flat[rng.choice([slice(None), rng.randrange(array.size)])] = value
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("change", [with_damaged_bytes, with_altered_member])
def test_a_changed_file_is_refused_or_safe_to_use(saved, tmp_path, change):
    content, X = saved
    assert outcome(tmp_path / "model", content, X) == "predicts"
    outcomes = Counter(outcome(tmp_path / "model", change(content, random.Random(n)), X) for n in range(N_ROUNDS))
    assert outcomes["refused"]
