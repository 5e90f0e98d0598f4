import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn import naive_bayes as peer

import fastml
from fastml import CategoricalNB, GaussianNB, MultinomialNB
from tests.auto.corpus import corpus

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=300)
COUNTS = RNG.poisson(RNG.gamma(0.3, size=(3, 150))[Y]).astype(float)
CODES = np.minimum(RNG.geometric(RNG.uniform(0.2, 0.6, (3, 4))[Y]) - 1, 4)
WEIGHTS = RNG.uniform(0.1, 3, 300)
MODELS = {MultinomialNB: COUNTS, GaussianNB: COUNTS, CategoricalNB: CODES}
DISCRETE = [{}, {"alpha": 0.1}, {"fit_prior": False}, {"class_prior": [0.2, 0.3, 0.5]}]


def assert_same_answers(model, twin, X, twin_X):
    for method in "predict_joint_log_proba", "predict_log_proba", "predict_proba":
        assert_allclose(getattr(model, method)(X), getattr(twin, method)(twin_X), rtol=1e-9, atol=1e-5)
    assert_array_equal(model.predict(X), twin.predict(twin_X))


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("params", DISCRETE)
def test_multinomial_agrees_with_scikit_learn(layout, params):
    model, twin = (kind(**params).fit(layout(COUNTS), Y, WEIGHTS) for kind in (MultinomialNB, peer.MultinomialNB))
    assert_same_answers(model, twin, layout(COUNTS), COUNTS)
    for name in "class_count_", "class_log_prior_", "feature_count_", "feature_log_prob_":
        assert_allclose(getattr(model, name), getattr(twin, name))


@pytest.mark.parametrize("params", DISCRETE)
def test_categorical_agrees_with_scikit_learn(params):
    words = np.array(list("abcde"))[CODES]
    model, twin = CategoricalNB(**params).fit(words, Y, WEIGHTS), peer.CategoricalNB(**params).fit(CODES, Y, WEIGHTS)
    assert_same_answers(model, twin, words, CODES)
    assert model.categories_ == [list("abcde")] * 4
    for name in "n_categories_", "category_count_", "feature_log_prob_":
        assert_allclose(getattr(model, name), getattr(twin, name))


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("params", [{}, {"var_smoothing": 0.01}, {"priors": [0.2, 0.3, 0.5]}])
def test_gaussian_agrees_with_scikit_learn(layout, params):
    X = COUNTS[:, COUNTS.any(axis=0)]
    model, twin = GaussianNB(**params).fit(layout(X), Y), peer.GaussianNB(**params).fit(X, Y)
    assert_same_answers(model, twin, layout(X), X)
    for name in "class_count_", "class_prior_", "theta_", "var_", "epsilon_":
        assert_allclose(getattr(model, name), getattr(twin, name), atol=1e-14)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_gaussian_keeps_its_precision_far_from_zero(layout):
    X = np.random.default_rng(1).normal(Y[:, None], size=(300, 2)).round(3)
    far = layout(np.column_stack([X + np.array([1.7e9, 0]), np.full(300, 1e12)]))
    assert_allclose(GaussianNB().fit(far, Y).predict_proba(far), GaussianNB().fit(X, Y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("var_smoothing", [0, 1e-9])
def test_gaussian_copes_without_variance(var_smoothing):
    model = GaussianNB(var_smoothing=var_smoothing)
    assert_allclose(model.fit(np.ones((3, 2)), [0, 1, 1]).predict_proba([[1, 5]]), [[1 / 3, 2 / 3]])
    assert model.fit([[0.0], [1.0]], [0, 1]).predict([[0.4], [0.6]]).tolist() == [0, 1]


@pytest.mark.parametrize(("kind", "X"), MODELS.items())
def test_a_weight_is_a_number_of_copies(kind, X):
    copies = np.arange(300) % 3
    weighed, repeated = kind().fit(X, Y, copies), kind().fit(X.repeat(copies, axis=0), Y.repeat(copies))
    assert_same_answers(weighed, repeated, X, X)


@pytest.mark.parametrize(("kind", "X"), MODELS.items())
def test_batches_add_up_to_one_fit_across_a_save(kind, X, tmp_path):
    model = kind()
    for rows in np.split(np.argsort(Y), [1, 50, 220]):  # Classes and categories turn up late.
        model.partial_fit(X[rows], Y[rows], [2, 1, 0], WEIGHTS[rows])
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        model.save(tmp_path / "model")
        model = fastml.load(tmp_path / "model")
    assert_same_answers(model, kind().fit(X, Y, WEIGHTS), X, X)


@pytest.mark.parametrize(("kind", "X"), MODELS.items())
def test_a_refused_batch_changes_nothing(kind, X):
    with pytest.raises(ValueError, match="needs classes"):
        kind().partial_fit(X, Y)
    model = kind().fit(X, Y)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="label 3 is not among"):
        model.partial_fit(X, Y + 1)
    with pytest.raises(ValueError, match="expecting"):
        model.partial_fit(X[:, :2], Y)
    with pytest.raises(ValueError, match="2 priors"):
        model.set_params(**{"priors" if kind is GaussianNB else "class_prior": [0.5, 0.5]}).partial_fit(X, Y)
    assert_same_answers(model, before, X, X)


@pytest.mark.parametrize("alpha", [0, 1])
def test_fifty_thousand_tokens_and_unseen_words_give_finite_probabilities(alpha):
    model = MultinomialNB(alpha=alpha).fit([[2, 0, 0], [0, 2, 0]], ["a", "b"])
    assert_allclose(model.predict_proba([[50_000, 0, 0], [25_000, 25_000, 9]]), [[1, 0], [0.5, 0.5]], atol=1e-9)


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="Negative values"):
        MultinomialNB().fit([[1], [-1]], [0, 1])


def test_genres_and_ratings():
    model = CategoricalNB().fit([[4], [4], [5], [1], [5]], list("dddcc"))
    assert_allclose(np.exp(model.feature_log_prob_[0]), [[2 / 5, 1 / 5, 2 / 5], [1 / 6, 3 / 6, 2 / 6]])
    assert_allclose(np.exp(model.class_log_prior_), [2 / 5, 3 / 5])


@pytest.mark.parametrize("alpha", [0, 1])
def test_missing_values_and_unseen_categories_are_ignored(alpha):
    table = {"sky": ["sun", "sun", "rain", "rain"], "wind": ["calm", None, "gale", np.nan], "void": [None] * 4}
    model, alone = (CategoricalNB(alpha=alpha).fit(X, [1, 1, 0, 1]) for X in (table, {"sky": table["sky"]}))
    assert_array_equal(model.category_count_[1], [[0, 1], [1, 0]])
    rows = [{"sky": "rain", "wind": "storm"}, {"sky": "rain", "wind": None}, {"sky": "rain"}]
    assert_allclose(model.predict_proba(rows), alone.predict_proba([{"sky": "rain"}] * 3))
    assert_allclose(model.predict_proba([["snow", "storm", 1]]), [[1 / 4, 3 / 4]])


def test_every_kind_of_table_gives_the_same_model():
    columns = {"size": [1, 2, None, 2], "colour": ["red", None, "1", "red"]}
    frame, y = pd.DataFrame(columns), [0, 1, 1, 0]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    tables = [columns, frame, frame.astype("category"), frame.to_numpy(), frame.to_dict("records"), rows]
    tables += [pl.DataFrame(columns), pa.table(columns), pd.DataFrame(rows)]
    expected = CategoricalNB().fit(columns, y).predict_proba(columns)
    for X in tables:
        model = CategoricalNB().fit(X, y)
        assert model.categories_ == [[1, 2], ["1", "red"]]
        assert_array_equal(model.predict_proba(columns), expected)


def test_named_columns_are_found_in_any_order():
    model = CategoricalNB().fit({"a": ["x", "y"], "b": ["y", "x"]}, [0, 1])
    assert model.predict({"id": [7], "b": ["y"], "a": ["x"]}).tolist() == [0]
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict({"a": ["x"]})
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict([{"a": "x", "B": "y"}])
    with pytest.raises(ValueError, match=r"X\['a'\] has 2 rows"):
        model.fit({"a": ["x", "y"], "b": ["y"]}, [0, 1])


def naive_em(X, y, others, is_soft, weight, n_rounds):
    shares, objectives = np.zeros((len(others), 3)), []
    for _ in range(n_rounds + 1):
        both = np.vstack([np.eye(3)[y], weight * shares])
        counts = both.T @ np.vstack([X, others]) + 1
        logs, log_priors = np.log(counts / counts.sum(axis=1, keepdims=True)), np.log(both.sum(axis=0) / both.sum())
        joint = others @ logs.T + log_priors
        shares = softmax(joint, axis=1) if is_soft else np.eye(3)[joint.argmax(axis=1)]
        of_others = (logsumexp if is_soft else np.max)(joint, axis=1).sum()
        objectives.append((X * logs[y]).sum() + log_priors[y].sum() + weight * of_others + logs.sum())
    return logs, objectives


@pytest.mark.parametrize("em", ["soft", "hard"])
@pytest.mark.parametrize("weight", [0.3, 1])
def test_em_follows_its_definition_and_never_falls(em, weight):
    X = np.random.default_rng(2).binomial(COUNTS.astype(int), 0.08)
    model = MultinomialNB(em=em, unlabelled_weight=weight, early_stopping=False, tol=0)
    model.fit(sp.csr_array(X[:12]), Y[:12], unlabelled=sp.csr_array(X[12:]))
    logs, objectives = naive_em(X[:12], Y[:12], X[12:], em == "soft", weight, model.n_iter_ - 1)
    assert_allclose(model.feature_log_prob_, logs)
    assert_allclose(model.objectives_, objectives)
    assert model.n_iter_ > 3
    assert (np.diff(model.objectives_) >= -1e-9).all()


@pytest.mark.parametrize("em", ["soft", "hard"])
def test_unlabelled_rows_help_when_labels_are_few(em):
    X = np.random.default_rng(2).binomial(COUNTS.astype(int), 0.25)
    alone, helped = (MultinomialNB(em=em).fit(X[:9], Y[:9], unlabelled=others) for others in (None, X[9:]))
    assert helped.score(X, Y) > alone.score(X, Y) + 0.05


def test_em_stops_before_it_does_harm():
    rng, y = np.random.default_rng(3), np.arange(2000) % 2
    topics = rng.gamma(1, size=(2, 40))[rng.integers(2, size=2000)]
    X = np.hstack([rng.poisson(0.2 + 2 * np.eye(2)[y]), rng.poisson(topics)])
    alone = MultinomialNB().fit(X[:100], y[:100]).score(X, y)
    stopped, drifted = (
        MultinomialNB(early_stopping=flag).fit(X[:100], y[:100], unlabelled=X) for flag in (True, False)
    )
    assert drifted.score(X, y) < alone - 0.2
    assert stopped.score(X, y) > alone - 0.01


def test_one_label_of_each_class_is_enough_for_em():
    rows = np.unique(Y, return_index=True)[1]
    assert MultinomialNB().fit(COUNTS[rows], Y[rows], unlabelled=COUNTS).score(COUNTS, Y) == 1


def test_unlabelled_rows_must_match():
    with pytest.raises(ValueError, match="unlabelled rows: X has 2 features"):
        MultinomialNB().fit(COUNTS, Y, unlabelled=COUNTS[:, :2])


@pytest.mark.parametrize("n_each", [1, 2, 3])
def test_few_labels_and_much_smoothing_do_not_end_in_one_class(n_each):
    texts, labels = corpus(1500, 10, length=60)
    X, y = fastml.TextVectorizer().fit_transform(texts), np.array(labels)
    known = np.concatenate([np.flatnonzero(y == label)[:n_each] for label in np.unique(y)])
    alone = MultinomialNB().fit(X[known], y[known]).score(X, y)
    assert MultinomialNB(early_stopping=False).fit(X[known], y[known], unlabelled=X).score(X, y) < alone - 0.1
    assert MultinomialNB().fit(X[known], y[known], unlabelled=X).score(X, y) > alone - 0.02


@pytest.mark.parametrize(
    ("known", "given"),
    [
        (["Male", "Female"], [" male", "FEMALE"]),
        ([7, 8], ["7", "8.0"]),
        (["007", "8"], [7, 8.0]),
        ([False, True], ["false", "True"]),
    ],
)
def test_an_unseen_value_matches_a_known_one_in_another_spelling(known, given):
    model = CategoricalNB().fit({"a": known}, [0, 1])
    assert model.predict_proba({"a": given}).tolist() == model.predict_proba({"a": known}).tolist()


def test_values_that_may_be_different_categories_stay_apart():
    model = CategoricalNB().fit({"a": ["ab", "AB", "7", "07"]}, [0, 1, 2, 3])
    assert model.predict({"a": ["AB", "07"]}).tolist() == [1, 3]
    assert np.allclose(model.predict_proba({"a": ["Ab", 7, "007"]}), 0.25)


def test_a_column_that_is_spelled_differently_is_noticed():
    model = CategoricalNB().fit({"sex": ["Male", "Female"]}, [0, 1])
    with pytest.warns(UserWarning, match="'sex' is ignored.*'M'"):
        model.predict({"sex": ["M"] * 30})


def test_what_cannot_be_saved_comes_with_a_remedy(tmp_path):
    with pytest.raises(ValueError, match="into strings"):
        CategoricalNB().fit({"age": pd.cut([1, 9], 2)}, [0, 1]).save(tmp_path / "model")


def test_priors_are_a_list():
    with pytest.raises(ValueError, match="class_prior must be"):
        MultinomialNB(class_prior={0: 0.5, 1: 0.5}).fit([[1], [2]], [0, 1])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("unit", [1, 1e9])
def test_gaussian_smoothing_does_not_let_a_timestamp_hide_the_other_columns(layout, unit, tmp_path):
    rng = np.random.default_rng(1)
    X, times = rng.normal(3 * Y[:, None], size=(300, 2)), rng.random(300)
    small, large = np.column_stack([X, times]), layout(np.column_stack([X, (1.7e9 + 3e7 * times) * unit]))
    GaussianNB().fit(large, Y).save(tmp_path / "model")
    expected = GaussianNB().fit(small, Y).predict_proba(small)
    assert_allclose(fastml.load(tmp_path / "model").predict_proba(large), expected, atol=0.005)
