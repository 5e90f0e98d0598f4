import doctest
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn import model_selection as oracle
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import grid_search, validation_curve

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 20))
Y = X[:, 0] + RNG.normal(size=40)
FOLDS = oracle.KFold(4, shuffle=True, random_state=0)
ALPHAS = [100, 0.1, 10]


class Constant:
    def __init__(self):
        self.value = 0

    def fit(self, X, y):
        self.n_rows = len(y)

    def predict(self, X):
        return np.full(len(X), self.value)


@pytest.mark.parametrize(("ours", "theirs", "sign"), [(None, None, 1), ("mae", "neg_mean_absolute_error", -1)])
def test_search_of_a_pipeline_matches_scikit_learn(ours, theirs, sign):
    model, lasso = Pipeline([("scale", StandardScaler()), ("fit", fastml.Ridge())]), Lasso()
    grid = [{"fit__alpha": ALPHAS, "scale__with_std": [True, False]}, {"fit": [lasso], "fit__alpha": [0.01, 0.3]}]
    search = grid_search(model, X, Y, grid, cv=FOLDS, scoring=ours)
    assert (lasso.alpha, hasattr(lasso, "coef_"), model[-1].alpha, hasattr(model[0], "mean_")) == (1, False, 1, False)
    expected = oracle.GridSearchCV(model, grid, cv=FOLDS, scoring=theirs).fit(X, Y)
    assert [result.params for result in search.results] == expected.cv_results_["params"]
    assert [sign * result.mean for result in search.results] == pytest.approx(expected.cv_results_["mean_test_score"])
    assert (search.best_params, search.best_index) == (expected.best_params_, expected.best_index_)
    assert sign * search.best_score == pytest.approx(expected.best_score_)
    np.testing.assert_allclose(search.best_estimator.predict(X), expected.predict(X))


def test_search_sets_a_plain_objects_attributes_and_prints_a_table():
    search = grid_search(Constant(), X, [2] * 40, {"value": np.array([0.5, 3, 1])}, cv=FOLDS.split(X), scoring="rmse")
    assert vars(search.best_estimator) == {"value": 3, "n_rows": 40}
    assert repr(search).splitlines() == [
        "value  rmse",
        "0.5    1.5000 ± 0.0000",
        "3      1.0000 ± 0.0000  best",
        "1      1.0000 ± 0.0000",
    ]
    assert repr(search.results[0]) == "value=0.5: rmse 1.5000 ± 0.0000 over 4 folds"
    assert grid_search(Constant(), X, Y, {}, refit=False).best_estimator is None


@pytest.mark.parametrize(
    ("estimator", "grid", "message"),
    [
        (Ridge(), None, "param_grid must be a dict"),
        (Ridge(), [], "param_grid must be a dict"),
        (Ridge(), {"alpha": 1}, "values to try for alpha"),
        (Ridge(), {"alpha": []}, "values to try for alpha"),
        (Ridge(), {"solver": "svd"}, "values to try for solver"),
        (Ridge(), {"alpha": range(1000), "tol": range(1000)}, "1,000,000 settings"),
        (Ridge(), {"alpha": [1, -1]}, "In fold 1 of 10, with alpha=-1"),
        (fastml.Ridge(), [{"alpha": [-1]}, {"alpah": [1]}], "no parameter 'alpah'"),
        (Constant(), {"size": [1]}, "Constant has no parameter 'size'"),
    ],
)
def test_mistakes_are_named(estimator, grid, message):
    with pytest.raises(ValueError, match=message):
        grid_search(estimator, X, Y, grid)


def test_curve_matches_scikit_learn():
    options = {"param_name": "alpha", "param_range": ALPHAS, "cv": FOLDS}
    curve = validation_curve(Ridge(), X, Y, **options)
    expected = oracle.validation_curve(Ridge(), X, Y, **options)
    np.testing.assert_allclose([curve.train_scores, curve.test_scores], expected)
    assert repr(curve).splitlines()[0].split() == ["alpha", "training", "score", "held-out", "score"]


@pytest.mark.parametrize(
    ("name", "values", "scale", "places"),
    [
        ("alpha", ALPHAS, "log", [0.1, 10, 100]),
        ("alpha", [1, 9], "linear", [1, 9]),
        ("max_iter", [None, 5], "linear", [0, 1]),
    ],
)
def test_plot_draws_both_means_on_a_fitting_axis(name, values, scale, places):
    matplotlib.use("agg")
    curve = validation_curve(Ridge(), X, Y, name, values, cv=2, scoring="rmse")
    ax = curve.plot()
    pyplot.close(ax.figure)
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel()) == (scale, name, "rmse")
    assert [line.get_xdata().tolist() for line in ax.lines] == [places] * 2
    for line, scores in zip(ax.lines, (curve.train_scores, curve.test_scores), strict=True):
        assert sorted(line.get_ydata()) == sorted(scores.mean(axis=1))


def test_a_missing_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        validation_curve(Constant(), X, Y, "value", [1]).plot()


@pytest.mark.parametrize("name", ["train_test_split", "cross_validate", "grid_search"])
def test_the_example_in_the_docstring_runs(name):
    [example] = doctest.DocTestFinder().find(getattr(fastml, name))
    assert doctest.DocTestRunner().run(example).failed == 0
