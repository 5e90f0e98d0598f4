import io
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn import model_selection as oracle
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastml
from fastml import bootstrap_score, cross_validate

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
NOISY = X[:, :3] + RNG.normal(size=(90, 3))
WEIGHTS, QUERIES = RNG.random(90), RNG.permutation(90) // 6
TARGETS = {
    "two": np.where(NOISY[:, 0] > 0, "yes", "no"),
    "three": NOISY.argmax(axis=1),
    "indicators": (NOISY > 0).astype(int),
    "number": NOISY[:, 0],
    "numbers": NOISY,
}
GRADES = NOISY[:, 0].clip(0).round()
FOLDS = list(oracle.KFold(3, shuffle=True, random_state=0).split(X))
AVERAGE_PRECISION = metrics.make_scorer(
    metrics.average_precision_score, response_method="decision_function", pos_label="yes"
)


class MostFrequent:
    """A plain object, with no parameters to list and no score."""

    def fit(self, X, y):
        self.label = max(sorted(set(y)), key=list(y).count)

    def predict(self, X):
        return [self.label] * len(X)


class Multilabel:
    """Predicts lists of labels: those whose column is positive."""

    classes_ = np.array(list("abc"))

    def fit(self, X, y):
        self.n_rows = len(y)

    def predict_proba(self, X):
        return 1 / (1 + np.exp(-X[:, :3]))

    def predict(self, X):
        return [self.classes_[row > 0.5].tolist() for row in self.predict_proba(X)]


class Ranker(Ridge):
    _is_ranker = True

    def fit(self, X, y, query_id, sample_weight=None):
        self.query_sizes_ = np.unique(query_id, return_counts=True)[1]
        return super().fit(X, y)

    def score(self, X, y, query_id):
        scores = self.predict(X)
        return np.mean([metrics.ndcg_score([y[query_id == q]], [scores[query_id == q]], k=10) for q in set(query_id)])


def fold_calls(estimator, X, y, **options):
    """Each fold's fitted estimator, with its validation X and y."""
    calls = []
    cross_validate(estimator, X, y, scoring=lambda *call: calls.append(call) or 0, **options)
    return calls


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("estimator", "target", "ours", "theirs"),
    [
        (LogisticRegression(), "three", None, "accuracy"),
        (LogisticRegression(), "three", "accuracy", "accuracy"),
        (LogisticRegression(), "two", "precision_at_1", "accuracy"),
        (LogisticRegression(), "three", "macro_f1", "f1_macro"),
        (LogisticRegression(), "three", "micro_f1", "f1_micro"),
        (LogisticRegression(), "three", "log_loss", "neg_log_loss"),
        (LogisticRegression(), "two", "roc_auc", "roc_auc"),
        (GaussianNB(), "two", "roc_auc", "roc_auc"),
        (LogisticRegression(), "two", "average_precision", AVERAGE_PRECISION),
        (Ridge(), "number", "rmse", "neg_root_mean_squared_error"),
        (Ridge(), "numbers", "rmse", "neg_root_mean_squared_error"),
        (Ridge(), "numbers", "mae", "neg_mean_absolute_error"),
        (Ridge(), "numbers", "r2", "r2"),
        (fastml.Ridge(), "number", None, "r2"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_scores_match_scikit_learn_on_the_same_folds(estimator, target, ours, theirs, weights):
    y, scorer = TARGETS[target], metrics.get_scorer(theirs)
    result = cross_validate(estimator, X, y, cv=FOLDS, scoring=ours, sample_weight=weights)
    weights = np.ones(90) if weights is None else weights
    fits = oracle.cross_validate(estimator, X, y, cv=FOLDS, params={"sample_weight": weights}, return_estimator=True)
    expected = [
        scorer(model, X[test], y[test], sample_weight=weights[test]) * (-1 if str(theirs).startswith("neg") else 1)
        for model, (_, test) in zip(fits["estimator"], FOLDS, strict=True)
    ]
    np.testing.assert_allclose(result.scores, expected)
    assert (result.mean, result.std) == pytest.approx((np.mean(expected), np.std(expected)))


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, pd.DataFrame], ids=lambda kind: kind.__name__)
@pytest.mark.parametrize(("ours", "theirs"), [("accuracy", "accuracy"), ("micro_f1", "f1_micro")])
def test_an_indicator_matrix_is_scored_as_multilabel(ours, theirs, container):
    model, y = OneVsRestClassifier(GaussianNB()), TARGETS["indicators"]
    expected = oracle.cross_val_score(model, X, y, cv=FOLDS, scoring=theirs)
    np.testing.assert_allclose(cross_validate(model, X, container(y), cv=FOLDS, scoring=ours).scores, expected)


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array], ids=["list", "pandas", "polars", "arrow"])
def test_lists_of_labels_are_scored_as_sets(container):
    indicators = TARGETS["indicators"]
    y = container([Multilabel.classes_[row > 0].tolist() for row in indicators])
    micro_f1 = [metrics.f1_score(indicators[test], X[test, :3] > 0, average="micro") for _, test in FOLDS]
    np.testing.assert_allclose(cross_validate(Multilabel(), X, y, cv=FOLDS).scores, micro_f1)
    result = cross_validate(Multilabel(), X, y, scoring="precision_at_1")
    assert result.mean == pytest.approx(indicators[np.arange(90), X[:, :3].argmax(axis=1)].mean())


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array], ids=["list", "pandas", "polars", "arrow"])
def test_every_kind_of_column_gives_the_same_scores(container):
    labels = container(TARGETS["two"].tolist())
    for options in {}, {"scoring": "log_loss", "cv": oracle.StratifiedKFold(3)}:
        result, expected = (cross_validate(GaussianNB(), X, y, **options) for y in (labels, TARGETS["two"]))
        np.testing.assert_array_equal(result.scores, expected.scores)


def test_a_dict_of_columns_works_with_a_splitter():
    calls = fold_calls(MostFrequent(), {"a": X[:, 0], "b": list(range(90))}, TARGETS["two"], cv=oracle.KFold(2))
    assert [columns["b"] for _, columns, _ in calls] == [list(range(45)), list(range(45, 90))]


def test_a_pipeline_is_fitted_inside_each_fold_and_its_last_step_gets_the_weights():
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), Ridge(30))
    frame, y = pd.DataFrame(X, columns=list("abcd")), TARGETS["number"]
    fits = oracle.cross_validate(
        model, frame, y, cv=FOLDS, params={"ridge__sample_weight": WEIGHTS}, return_estimator=True
    )
    for ours, theirs in zip(
        fold_calls(model, frame, y, cv=FOLDS, sample_weight=WEIGHTS), fits["estimator"], strict=True
    ):
        np.testing.assert_allclose(ours[0][-1].coef_, theirs[-1].coef_)


@pytest.mark.parametrize(
    "estimator",
    [MostFrequent(), GaussianNB(), make_pipeline(StandardScaler(), GaussianNB())],
    ids=["plain", "bare", "pipe"],
)
def test_sorted_labels_with_rare_classes_are_stratified(estimator):
    y = ["a"] * 60 + ["b"] * 26 + ["c"] * 3 + ["d"]
    calls = fold_calls(estimator, X, y)
    assert [(len(labels), labels.count("a")) for _, _, labels in calls] == [(9, 6)] * 10
    assert not np.array_equal(calls[0][1][:6], X[:6])


def test_a_class_that_training_lacks_has_a_finite_loss():
    result = cross_validate(LogisticRegression(), X, [0, 1] * 44 + [0, 2], scoring="log_loss")
    assert 15 * np.log(10) / 9 < result.scores.max() < 6


def test_the_callers_fit_is_neither_changed_nor_used():
    def make():
        return SGDClassifier(warm_start=True, max_iter=2, tol=None, random_state=0)

    fitted, y = make().fit(X, TARGETS["two"]), TARGETS["two"]
    before = fitted.coef_.copy()
    np.testing.assert_array_equal(cross_validate(fitted, X, y).scores, cross_validate(make(), X, y).scores)
    np.testing.assert_array_equal(fitted.coef_, before)
    assert cross_validate(FrozenEstimator(fitted), X, y).mean == pytest.approx(fitted.score(X, y))


def test_a_plain_object_is_copied_and_gets_the_default_metric():
    plain = MostFrequent()
    assert repr(cross_validate(plain, X, ["a"] * 60 + ["b"] * 30)) == "accuracy 0.6667 ± 0.0000 over 10 folds"
    assert cross_validate(plain, X, TARGETS["number"]).scoring == "r2"
    assert vars(plain) == {}


def test_groups_and_time_make_the_folds():
    by_group = [set(queries) for _, _, queries in fold_calls(MostFrequent(), X, QUERIES, groups=QUERIES, cv=5)]
    assert (list(map(len, by_group)), len(set.union(*by_group))) == ([3] * 5, 15)
    by_time = [set(queries) for _, _, queries in fold_calls(MostFrequent(), X, QUERIES, time=QUERIES, cv=2)]
    assert by_time == [set(range(5, 10)), set(range(10, 15))]


@pytest.mark.parametrize("options", [{}, {"time": QUERIES}, {"cv": oracle.GroupKFold(3)}], ids=list("gts"))
def test_a_ranker_gets_groups_as_query_ids(options):
    options = {"groups": QUERIES, "cv": 3} | options
    own = cross_validate(Ranker(), X, GRADES, **options).scores
    np.testing.assert_allclose(cross_validate(Ranker(), X, GRADES, scoring="ndcg_at_10", **options).scores, own)
    np.testing.assert_allclose(cross_validate(make_pipeline(Ranker()), X, GRADES, **options).scores, own)
    np.testing.assert_allclose(cross_validate(Ranker(), X, GRADES, sample_weight=[2] * 90, **options).scores, own)


def test_a_query_drawn_twice_is_two_queries():
    def has_whole_queries(model, X, y):
        return model.query_sizes_.tolist() == [6] * 15

    result = bootstrap_score(Ranker(), X, GRADES, groups=QUERIES, n_resamples=5, scoring=has_whole_queries)
    assert repr(result) == "has_whole_queries 1.0000 ± 0.0000 over 5 draws"


@pytest.mark.parametrize("function", [cross_validate, bootstrap_score])
def test_scores_follow_the_seed_and_not_the_threads(function):
    def scores(**options):
        model = fastml.SGDRegressor(random_state=np.random.default_rng(0), max_iter=3, tol=None)
        size = {"n_resamples": 8} if function is bootstrap_score else {}
        return function(model, X, TARGETS["number"], **size, **options).scores.tolist()

    assert scores() == scores(n_jobs=None) == scores(n_jobs=3) != scores(random_state=1)


def test_fits_that_run_at_once_take_one_thread_each():
    model = fastml.LinearSVC(n_jobs=4)
    for n_jobs, expected in (1, 4), (2, 1):
        assert {fit.n_jobs for fit, _, _ in fold_calls(model, X, TARGETS["two"], cv=2, n_jobs=n_jobs)} == {expected}


def test_the_bootstrap_agrees_with_cross_validation():
    estimates = [
        function(Ridge(), X, TARGETS["number"], scoring="mae") for function in (bootstrap_score, cross_validate)
    ]
    assert estimates[0].mean == pytest.approx(estimates[1].mean, rel=0.06)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failing_fit_raises_and_names_its_fold(n_jobs):
    with pytest.raises(ValueError, match="alpha") as caught:
        cross_validate(fastml.Ridge(alpha=-1), X, TARGETS["number"], n_jobs=n_jobs)
    assert caught.value.__notes__ == ["In fold 1 of 10."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": Ridge}, "an object with a fit method"),
        ({"estimator": Ranker()}, "Ranking needs groups"),
        ({"scoring": "ndcg_at_10"}, "Ranking needs groups"),
        ({"X": "one text"}, "X must be a list"),
        ({"X": {"a": X, "b": [1]}}, r"X\['a'\] has 90 rows, but X\['b'\] has 1"),
        ({"y": [1, 2]}, "X has 90 rows, but y has 2"),
        ({"X": [], "y": []}, "needs at least two"),
        ({"y": [None] * 90}, "y is missing in row 0"),
        ({"cv": 1}, "cv must be"),
        ({"cv": "5"}, "cv must be"),
        ({"cv": 91}, "at least 91 rows"),
        ({"cv": []}, "no folds"),
        ({"cv": [1, 2]}, "must be a pair"),
        ({"cv": [([0], [90])]}, "positions from 0 to 89"),
        ({"cv": [([0], [])]}, "positions from 0 to 89"),
        ({"cv": FOLDS, "time": QUERIES}, "cv must be their number"),
        ({"groups": QUERIES % 3}, "at least 10 groups, but there are 3"),
        ({"time": QUERIES % 10}, "at least 11 separate times"),
        ({"time": [1, 2]}, "time has 2"),
        ({"scoring": "neg_log_loss"}, "scoring must be 'accuracy'"),
        ({"scoring": lambda *_: np.nan}, "score is nan"),
        ({"scoring": "roc_auc", "y": TARGETS["three"]}, "exactly two classes"),
        ({"scoring": "roc_auc", "y": [0] * 86 + [1] * 4}, "Use fewer folds"),
        ({"scoring": "r2", "estimator": Ridge(), "y": [0.1] * 90}, "r2 is undefined"),
        ({"sample_weight": [1] * 45 + [0] * 45, "cv": [(range(45), range(45, 90))]}, "zero in every held-out row"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**{"estimator": GaussianNB(), "X": X, "y": TARGETS["two"]} | options)


@pytest.mark.parametrize("verbose", [True, False])
def test_a_terminal_shows_progress(verbose, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # Its thread would outlive the test.
    cross_validate(MostFrequent(), X, TARGETS["two"], verbose=verbose)
    assert ("Cross-validating" in terminal.getvalue()) == verbose


def test_neither_scikit_learn_nor_matplotlib_is_imported():
    script = (
        "import fastml, sys; fastml.grid_search(fastml.Ridge(), [[1], [2], [3], [4]], [1, 2, 3, 4], {}, cv=2);"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=Path(fastml.__file__).parents[1], text=True)
    assert {"fastml", "sklearn", "matplotlib", "pandas"} & set(loaded.split()) == {"fastml"}


@pytest.mark.parametrize("scoring", ["accuracy", "micro_f1", "macro_f1", "precision_at_1"])
def test_every_form_of_label_sets_scores_alike(scoring):
    sets = [["red"], ["big", "red"], ["big"], ["old"]] * 10
    texts, frame = [" ".join(row) for row in sets], pd.Series(sets).str.join("|").str.get_dummies()
    for y in sets, frame, pl.from_pandas(frame), pa.table(frame), frame.to_numpy(), frame.to_numpy().tolist():
        folds = [(np.arange(32), np.arange(32, 40))]
        assert cross_validate(fastml.TextClassifier(), texts, y, cv=folds, scoring=scoring).mean == 1


def test_a_bootstrap_counts_draws():
    assert repr(bootstrap_score(GaussianNB(), X, TARGETS["two"], n_resamples=2)).endswith("over 2 draws")


@pytest.mark.parametrize("kind", [fastml.SVC, SVC])
def test_a_precomputed_kernel_is_split_by_rows_and_columns(kind):
    table = np.random.default_rng(0).normal(size=(60, 3))
    labels = table[:, 0] > 0.5 * table[:, 1] ** 2
    direct = fastml.cross_validate(kind(kernel="linear"), table, labels, cv=3)
    assert fastml.cross_validate(kind(kernel="precomputed"), table @ table.T, labels, cv=3).mean == direct.mean
    with pytest.raises(ValueError, match="must be square"):
        fastml.cross_validate(kind(kernel="precomputed"), table, labels, cv=3)


@pytest.mark.parametrize("kind", ["texts", "table", "pipeline"])
@pytest.mark.parametrize("evaluate", [partial(cross_validate, cv=3), partial(bootstrap_score, n_resamples=3)])
def test_duplicate_texts_do_not_leak_into_validation(evaluate, kind):
    texts, labels = [f"word{k}" for k in range(150)] * 3, np.tile(np.random.default_rng(0).integers(2, size=150), 3)
    model, X = {
        "texts": (fastml.TextClassifier(), texts[:150] + [text.upper() for text in texts[150:]]),
        "table": (fastml.TextClassifier(text="body"), pd.DataFrame({"id": range(450), "body": texts})),
        "pipeline": (make_pipeline(fastml.TextVectorizer(min_df=1), fastml.LinearSVC()), pd.Series(texts)),
    }[kind]
    assert evaluate(model, X, labels).mean < 0.65
