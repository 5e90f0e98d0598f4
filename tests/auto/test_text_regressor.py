import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from fastml import TextRegressor
from tests.auto.corpus import rated

TRAIN, (TEXTS, NUMBERS) = rated(5000), rated(2000, seed=1)


def test_it_matches_scikit_learn_and_knows_its_error():
    model, peer = TextRegressor().fit(*TRAIN), make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), Ridge()).fit(*TRAIN)
    assert model.score(TEXTS, NUMBERS) >= peer.score(TEXTS, NUMBERS) - 0.005
    errors = model.predict(TEXTS) - NUMBERS
    assert (model.held_out_.rmse, model.held_out_.mae) == pytest.approx((errors.std(), abs(errors).mean()), rel=0.1)
    assert model.held_out_.mean_rmse == pytest.approx(NUMBERS.std(), rel=0.1)


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-30), (-1e60, 1e59)])
def test_the_unit_and_origin_of_the_targets_do_not_matter(origin, unit):
    texts, numbers = rated(300)
    expected = TextRegressor().fit(texts, numbers).predict(TEXTS)
    assert_allclose(
        (TextRegressor().fit(texts, origin + unit * numbers).predict(TEXTS) - origin) / unit, expected, atol=1e-4
    )


def test_contributions_add_up_to_the_prediction():
    model = TextRegressor().fit(*rated(300))
    assert sum(dict(model.explain(TEXTS[0])).values()) == pytest.approx(
        np.subtract(*model.predict([TEXTS[0], ""])), 1e-4
    )


def test_noise_is_not_mistaken_for_signal():
    model = TextRegressor().fit(TRAIN[0], np.random.default_rng(0).normal(size=5000))
    assert model.predict(TEXTS).std() < 0.15


def test_equal_targets_are_predicted():
    assert TextRegressor().fit(rated(50)[0], [2.5] * 50).predict(["w1", ""]) == pytest.approx([2.5, 2.5])


def test_weights_pull_the_prediction():
    model = TextRegressor(C=10).fit(["same"] * 20, [0, 10] * 10, sample_weight=[1, 4] * 10)
    assert model.predict(["same"])[0] == pytest.approx(8, abs=1)


@pytest.mark.parametrize(("y", "message"), [(["a", "b"], "real numbers"), ([1, None], "NaN"), ([1, 1e200], "Scale")])
def test_mistakes_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        TextRegressor().fit(["x", "y"], y)
