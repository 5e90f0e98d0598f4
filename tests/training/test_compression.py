import pickle

import numpy as np
import pytest

import fastml
from fastml.core.errors import ModelFileError
from fastml.training.quantization import quantized
from tests.auto.corpus import corpus, rated, tagged
from tests.auto.numeric_problems import wide

CASES = {
    "two classes": (fastml.TextClassifier, lambda seed: corpus(2500, seed=seed), 20_000),
    "sparse": (fastml.TextClassifier, lambda seed: corpus(2500, 20, seed=seed), 40_000),
    "wide codes": (fastml.TextClassifier, lambda seed: tagged(1000, 300, seed=seed), 60_000),
    "numbers": (fastml.TextRegressor, lambda seed: rated(2500, seed=seed), 12_000),
}


@pytest.mark.parametrize("octaves", [1, 10, 100])
def test_quantization_is_close_and_fits_in_a_byte(octaves):
    rng = np.random.default_rng(octaves)
    values = (rng.choice([-1, 0, 1], 20_000) * 2 ** rng.uniform(-octaves, octaves / 2, 20_000)).astype(np.float32)
    result = quantized(values)
    assert len(np.unique(result)) <= 256
    assert (np.abs(result - values) <= np.maximum(np.abs(values) / 16, np.abs(values).max() / 2**14)).all()
    assert (quantized(result) == result).all()


@pytest.mark.parametrize("case", CASES)
def test_small_model_fits_is_nearly_as_good_and_comes_back_the_same(case, tmp_path):
    kind, rows, size = CASES[case]
    small, whole = kind(max_size=size).fit(*rows(0)), kind(char_ngrams=False).fit(*rows(0))
    small.save(tmp_path / "small")
    assert 0.5 * size < (tmp_path / "small").stat().st_size <= size
    assert small.score(*rows(1)) > whole.score(*rows(1)) - 0.015
    assert (small.unshrunk_held_out_, whole.unshrunk_held_out_) == (whole.held_out_, None)

    texts = rows(1)[0][:200]
    for copy in fastml.load(tmp_path / "small"), pickle.loads(pickle.dumps(small)):
        method = getattr(kind, "predict_proba", kind.predict)
        assert (method(copy, texts) == method(small, texts)).all()
        assert (copy.explain(texts[0]), copy.unshrunk_held_out_) == (small.explain(texts[0]), whole.held_out_)
        copy.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "small").read_bytes()


@pytest.mark.parametrize(("n_classes", "size"), [(2, 6_500), (5, 6_000), (40, 10_500)])
def test_a_model_of_numeric_rows_keeps_the_columns_that_matter(n_classes, size, tmp_path):
    (X, y), new = wide(4000, n_classes), wide(4000, n_classes, seed=1)
    small, whole = (fastml.SparseClassifier(max_size=limit).fit(X, y) for limit in (size, None))
    small.save(tmp_path / "small")
    assert (tmp_path / "small").stat().st_size <= size
    assert small.score(*new) > whole.score(*new) - 0.015
    assert small.held_out_.accuracy == pytest.approx(small.score(*new), abs=0.06)
    assert small.unshrunk_held_out_ == whole.held_out_
    assert (fastml.load(tmp_path / "small").predict_proba(X) == small.predict_proba(X)).all()


def test_a_model_of_numeric_rows_that_fits_is_left_alone():
    X = np.random.default_rng(0).normal(size=(500, 400))
    assert fastml.SparseClassifier(max_size=7500).fit(X, X[:, 0] > 0).unshrunk_held_out_ is None


@pytest.mark.filterwarnings("ignore:No threshold is sure")
@pytest.mark.parametrize(("form", "n_classes", "size"), [("%.60f", 300, 70_000), ("%d", 40, 8000), ("%d", 3, 5800)])
def test_the_size_covers_all_that_is_saved_beside_the_weights(form, n_classes, size, tmp_path):
    X, y = wide(3000, n_classes)
    lines = (
        " ".join([form % label, *(f"{j + 1}:1" for j in row.indices)])
        for row, label in zip(X.sorted_indices(), y, strict=True)
    )
    (tmp_path / "rows").write_text("\n".join(lines))
    model = fastml.SparseClassifier(max_size=size, alpha=1, tune=n_classes < 10, precision={0: 0.5})
    model.fit_file(tmp_path / "rows", task="classify").save(tmp_path / "model")
    assert model.unshrunk_held_out_ is not None
    assert (tmp_path / "model").stat().st_size <= size


def test_dropping_one_of_two_nearly_equal_dense_columns_costs_nothing():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(5, 1, (3000, 120)), 2, axis=1) + rng.normal(0, 0.01, (3000, 240))
    y = X[:, :20].sum(axis=1)
    model = fastml.SparseRegressor(max_size=5400).fit(X[:2000], y[:2000])
    assert model.unshrunk_held_out_ is not None
    assert model.score(X[2000:], y[2000:]) > 0.999


def test_validation_rows_do_not_choose_the_ngrams():
    """With labels by chance, n-grams that were chosen with those rows' help would score far above one half."""
    model = fastml.TextClassifier(max_size="15kB").fit(*corpus(1500, signal=0))
    assert model.held_out_.accuracy < 0.55


def test_model_that_fits_is_left_alone():
    texts, labels = corpus(300)
    roomy, plain = (fastml.TextClassifier(max_size=size).fit(texts, labels) for size in ("1MB", None))
    assert roomy.unshrunk_held_out_ is None
    assert (roomy.predict_proba(texts) == plain.predict_proba(texts)).all()


@pytest.mark.filterwarnings("ignore:There are too few rows", "ignore:No threshold is sure")
@pytest.mark.parametrize("size", [150_000, 400_000])
def test_long_names_count_towards_the_size(size, tmp_path):
    texts, labels = corpus(1200, 12)
    labels, column = [label + "語" * 300 for label in labels], "é" * 2000
    params = {"class_weight": dict.fromkeys(labels, 1.5), "precision": dict.fromkeys(sorted(set(labels))[1:], 0.9)}
    model = fastml.TextClassifier(max_size=size, text=column, **params).fit({column: texts}, labels)
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size <= size


def test_threads_and_disk():
    texts, labels = corpus(2500, 20)
    one, other, spilled = (
        fastml.TextClassifier(max_size="40kB", **limit).fit(texts, labels)
        for limit in ({"n_jobs": 1}, {"n_jobs": 3}, {"memory": "1MB"})
    )
    assert (one.predict_proba(texts) == other.predict_proba(texts)).all()
    assert spilled.held_out_.accuracy == pytest.approx(one.held_out_.accuracy, abs=0.04)


def test_size_that_is_too_small_names_one_that_works():
    rows = corpus(200)
    with pytest.raises(ValueError, match="Allow at least 9kB"):
        fastml.TextClassifier(max_size="1kB").fit(*rows)
    assert fastml.TextClassifier(max_size="9kB").fit(*rows).score(*rows) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda state: {"weights_levels": state["weights_levels"][:2]},
        lambda state: {"weight_counts": state["weight_counts"] + np.uint8(1)},
        lambda state: {"weight_outputs": state["weight_outputs"] + np.uint8(20)},
        lambda state: {"weights": state["weights"].astype(np.int8)},
    ],
)
def test_altered_file_is_refused(change, tmp_path):
    model = fastml.TextClassifier(max_size="12kB").fit(*corpus(200, 20))
    state = model._state()
    model._state = lambda: state | change(state)
    model.save(tmp_path / "m")
    with pytest.raises(ModelFileError, match="damaged"):
        fastml.load(tmp_path / "m")
