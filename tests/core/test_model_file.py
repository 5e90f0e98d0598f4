import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import DictVectorizer, HashingVectorizer, ModelFileError, TextVectorizer
from fastml.core import model_file

TEXTS = ["a fine film", "a dull film", "fine"]


def npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


def write_zip(path, header, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("fastml.json", json.dumps(header))
        for number, array in enumerate(arrays):
            archive.writestr(f"{number}.npy", array if isinstance(array, bytes) else npy(array))
    return path


def format_1(name="TextVectorizer", params=(("ngram_range", {"tuple": [1, 2]}),), numbers=(0, 1, 2)):
    """A header in format 1."""
    state = [[key, {"array": n}] for key, n in zip(("keys", "idf", "column_weights"), numbers, strict=False)]
    return {"format": 1, "written_by": "0.1.0", "model": {"model": [name, {"dict": params}, {"dict": state}]}}


# The keys are those of "fine" and "fine film".
ARRAYS = [np.array([3024646207, 2129857586], np.uint32), np.array([3.0, 4.0]), np.array([3, 4], np.float32)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.model"


@pytest.fixture
def saved(path):
    TextVectorizer(ngram_range=(1, 2)).fit(TEXTS).save(path)
    return path.read_bytes()


def carrying(value):
    """A model whose state holds any value."""
    model = DictVectorizer().fit([{"a": 1}])
    model.feature_names_ = [value]
    return model


def test_a_file_written_from_the_documented_format_opens(path):
    model = fastml.load(write_zip(path, format_1(), ARRAYS))
    assert_allclose(model.transform(["A FINE film", "fine"]).toarray(), [[0.6, 0.8], [1, 0]], rtol=1e-6)


def test_every_older_format_has_a_migration():
    assert list(model_file.MIGRATIONS) == list(range(1, model_file.FORMAT))


@pytest.mark.parametrize("n_newer_formats", [0, 1, 2])
def test_migrations_run_in_order_from_the_files_format_on_nested_models_too(path, monkeypatch, n_newer_formats):
    fastml.BaggingRegressor(fastml.Ridge(alpha=1), n_estimators=1).fit([[0], [1], [2]], [0, 1, 2]).save(path)

    def appending(digit):
        def migrate(name, params, state):
            if name == "Ridge":
                params["alpha"] = 10 * params["alpha"] + digit
                if state is not None:
                    state["intercepts"] = np.array([float(digit)])

        return migrate

    monkeypatch.setattr(model_file, "MIGRATIONS", {model_file.FORMAT + n: appending(n + 2) for n in (-1, 0, 1)})
    monkeypatch.setattr(model_file, "FORMAT", model_file.FORMAT + n_newer_formats)
    model = fastml.load(path)
    assert model.estimator.alpha == model.estimators_[0].alpha == [1, 12, 123][n_newer_formats]
    assert not n_newer_formats or model.estimators_[0].intercept_ == n_newer_formats + 1


def test_file_is_a_plain_zip_of_json_and_npy(path, saved):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["fastml.json", "0.npy", "1.npy", "2.npy"]
        header = json.loads(archive.read("fastml.json"))
    assert (header["format"], header["written_by"]) == (2, fastml.__version__)
    with np.load(path) as arrays:
        assert_array_equal(arrays["0"], fastml.load(path).vocabulary_keys_)


def test_loading_and_saving_again_gives_the_same_bytes(path, saved):
    fastml.load(path).save(path)
    assert path.read_bytes() == saved


def test_values_keep_their_types(path):
    values = [None, 7, 2.0, "7", "007", True, ("a", (1, 2.5)), 2**70, "é\ud800", np.float32]
    DictVectorizer(sort=False).fit([dict.fromkeys(values, 1)]).save(path)
    assert repr(fastml.load(path).feature_names_) == repr(values)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(4, dtype=">i4"),
        np.zeros((0, 3), np.float32),
        np.array([True, False]),
        np.array(["home office", "é"]),
        np.array(["NA", 1, (2, 3)], object),
        np.arange(300_000.0),
    ],
    ids=["transposed", "big-endian", "empty", "flags", "strings", "objects", "large"],
)
def test_arrays_come_back(path, monkeypatch, array):
    monkeypatch.setattr(DictVectorizer, "_restore", lambda model, state: vars(model).update(state, restored_=True))
    carrying({1: array, "nested": HashingVectorizer(n_features=8)}).save(path)
    [loaded] = fastml.load(path).feature_names
    assert_array_equal(loaded[1], array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert repr(loaded["nested"]) == "HashingVectorizer(n_features=8)"


def test_only_a_parameter_may_be_unfitted(path):
    with pytest.raises(fastml.NotFittedError):
        DictVectorizer().save(path)
    model_file.save(DictVectorizer(), path)
    with pytest.raises(ModelFileError, match="not fitted"):
        fastml.load(path)


class Subclass(HashingVectorizer):
    pass


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (npy, "builtins.function"),
        (StandardScaler(), "StandardScaler"),
        (Subclass(), "Subclass"),
        (np.zeros(1, "datetime64[s]"), "ndarray"),
        (float("nan"), "nan"),
    ],
)
def test_foreign_value_is_refused_by_name_and_the_old_file_stays(path, saved, value, name):
    with pytest.raises(ValueError, match=f"Cannot save 'feature_names'.*{name}"):
        carrying(value).save(path)
    assert path.read_bytes() == saved


def test_crash_in_the_middle_of_saving_leaves_the_old_file_whole(path, saved):
    script = (
        "import os, sys, zipfile, fastml\n"
        "zipfile.ZipFile.close = lambda archive: (archive.fp.flush(), os._exit(9))\n"
        "fastml.DictVectorizer().fit([{'a': 1}]).save(sys.argv[1])"
    )
    crashed = subprocess.run([sys.executable, "-c", script, path], cwd=Path(fastml.__file__).parents[1], check=False)
    assert crashed.returncode == 9
    assert path.read_bytes() == saved


def test_empty_file(path):
    path.touch()
    with pytest.raises(ModelFileError, match=r"a\.model: the model file is empty"):
        fastml.load(path)


def test_file_cut_short_anywhere(path, saved):
    for length in range(1, len(saved)):
        path.write_bytes(saved[:length])
        with pytest.raises(ModelFileError, match="cut short"):
            fastml.load(path)


def test_no_changed_byte_changes_the_model_in_silence(path, saved):
    def described(model):
        return repr(model), model.vocabulary_keys_.tolist(), model.idf_.tolist(), model.column_weights_.tolist()

    original, outcomes = described(fastml.load(path)), []
    for place in range(len(saved)):
        path.write_bytes(saved[:place] + bytes([saved[place] ^ 0x11]) + saved[place + 1 :])
        try:
            outcomes.append("same" if described(fastml.load(path)) == original else "different")
        except ModelFileError:
            outcomes.append("refused")
    assert set(outcomes) == {"refused", "same"}  # A zip has fields that nothing reads, such as dates.


def test_newer_format(path):
    with pytest.raises(ModelFileError, match=r"newer format \(3\).*Upgrade"):
        fastml.load(write_zip(path, {"format": 3}, []))


def test_other_kinds_of_file(tmp_path):
    (tmp_path / "table.csv").write_text("label,text\npos,fine\n")
    np.savez(tmp_path / "arrays.npz", np.zeros(3))
    for name in ("table.csv", "arrays.npz"):
        with pytest.raises(ModelFileError, match="not a fastml model file"):
            fastml.load(tmp_path / name)


ALTERED = {
    "no model": ({"format": 1, "model": [1]}, []),
    "a format that never was": (format_1() | {"format": 0}, ARRAYS),
    "a function for a class": (format_1("load"), ARRAYS),
    "a foreign class": (format_1("pathlib.Path"), ARRAYS),
    "an unknown parameter": (format_1(params=[["colour", 1]]), ARRAYS),
    "an illegal parameter": (format_1(params=[["ngram_range", {"tuple": [0, 10**9]}]]), ARRAYS),
    "an unknown kind of value": (format_1(params=[["norm", {"pickle": ""}]]), ARRAYS),
    "a missing attribute": (format_1(numbers=(0, 1)), ARRAYS),
    "a missing array": (format_1(), ARRAYS[:2]),
    "one array used twice": (format_1(numbers=(0, 1, 1)), ARRAYS),
    "a repeated key": (format_1(), [np.array([5, 5], np.uint32), *ARRAYS[1:]]),
    "keys of another type": (format_1(), [ARRAYS[0].astype(np.int64), *ARRAYS[1:]]),
    "too few weights": (format_1(), [*ARRAYS[:2], ARRAYS[2][:1]]),
    "a NaN weight": (format_1(), [*ARRAYS[:2], np.array([1, np.nan])]),
    "a pickled array": (format_1(), [*ARRAYS[:2], npy(np.array([1.0, 2.0], object), allow_pickle=True)]),
    "a huge shape": (format_1(), [*ARRAYS[:2], npy(ARRAYS[2]).replace(b"(2,), }" + b" " * 12, b"(2000000000000,), }")]),
    "an infinite number": (
        {"format": 1, "model": {"model": ["DictVectorizer", {"dict": []}, {"dict": [["feature_names", [np.inf]]]}]}},
        [],
    ),
}


@pytest.mark.parametrize("case", ALTERED)
def test_altered_file_with_valid_checksums(path, case):
    with pytest.raises(ModelFileError, match="damaged or was altered"):
        fastml.load(write_zip(path, *ALTERED[case]))


def test_small_file_cannot_unpack_to_a_large_one(path):
    with pytest.raises(ModelFileError, match="larger than the whole"):
        fastml.load(write_zip(path, format_1(), [np.zeros(10**5)], zipfile.ZIP_DEFLATED))
