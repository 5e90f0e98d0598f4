import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import HiddenMarkovModel
from fastml.models.sequence import forward_backward
from tests.models.sequence.naive import path_probabilities, random_tables, tagged_sentences

COINS = [0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]]  # One of two coins is tossed for ever.
WORDS, TAGS = tagged_sentences(300)


def tables_of(model):
    return model.startprob_, model.transmat_, model.emissionprob_


def hmmlearn_model(tables, **params):
    peer = CategoricalHMM(len(tables[0]), init_params="", **params)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = map(np.array, tables)
    return peer


@pytest.fixture(params=[False, True], ids=["scaled", "log space"])
def arithmetic(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(forward_backward, "_MIN_SCALE", 2.0)


@pytest.mark.parametrize(
    ("smoothing", "start", "transitions", "emissions"),
    [
        (0, [1, 0], [[1 / 3, 2 / 3], [1 / 2, 1 / 2]], [[2 / 3, 1 / 3], [0, 1]]),
        (1, [3 / 4, 1 / 4], [[2 / 5, 3 / 5], [1 / 2, 1 / 2]], [[3 / 5, 2 / 5], [1 / 4, 3 / 4]]),
    ],
)
def test_tags_are_counted_and_normalised(smoothing, start, transitions, emissions):
    model = HiddenMarkovModel(smoothing=smoothing).fit([list("abb"), [], list("ab")], [list("XXY"), [], list("XY")])
    assert (model.states_, model.symbols_, model.n_iter_) == (["X", "Y"], ["a", "b"], 0)
    for found, expected in zip(tables_of(model), (start, transitions, emissions), strict=True):
        assert_allclose(found, expected)


@pytest.mark.usefixtures("chunks", "arithmetic")
def test_inference_agrees_with_enumeration():
    tables, X = random_tables(3, 4), [[2], [0, 3, None, 1, 1, 2, 0], [None], [3, 3, 0]]
    model = HiddenMarkovModel.from_tables(*tables)
    answers = zip(X, *model.decode(X), model.score_samples(X), model.predict_proba(X), strict=True)
    for symbols, best, path, likelihood, posteriors in answers:
        joint = path_probabilities(*tables, symbols)
        assert tuple(path) == max(joint, key=joint.get)
        assert_allclose(np.exp([best, likelihood]), [max(joint.values()), sum(joint.values())])
        expected = sum(p * np.eye(3)[list(states)] for states, p in joint.items())
        assert_allclose(posteriors, expected / sum(joint.values()))


@pytest.mark.usefixtures("chunks", "arithmetic")
@pytest.mark.parametrize(("n_states", "smoothing"), [(1, 0), (8, 0.5), (17, 0)])
def test_soft_em_and_decoding_agree_with_hmmlearn(n_states, smoothing):
    tables, lengths = random_tables(n_states, 6), [1, 150, 7, 2, 240]
    codes = np.random.default_rng(1).integers(6, size=(400, 1))
    X = np.split(codes.ravel(), np.cumsum(lengths)[:-1])
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], 1 + smoothing)
    peer = hmmlearn_model(tables, n_iter=3, tol=-np.inf, **priors).fit(codes, lengths)
    model = HiddenMarkovModel.from_tables(*tables)
    model.set_params(warm_start=True, smoothing=smoothing, max_iter=3, tol=None).fit(X)
    for ours, theirs in zip(tables_of(model), tables_of(peer), strict=True):
        assert_allclose(ours, theirs, rtol=1e-8)
    assert model.score(X) == pytest.approx(peer.score(codes, lengths) / len(lengths))
    assert model.decode(X)[0].sum() == pytest.approx(peer.decode(codes, lengths)[0])


def test_an_iteration_of_hard_em_counts_along_the_viterbi_paths():
    model = HiddenMarkovModel.from_tables(*random_tables(3, 5))
    X, _ = model.sample(20, 30, random_state=0)
    scores, paths = model.decode(X)
    expected, prior = HiddenMarkovModel(smoothing=2).fit(X, paths), sum(np.log(t).sum() for t in tables_of(model))
    model.set_params(warm_start=True, em="hard", smoothing=2, max_iter=1, tol=None).fit(X)
    assert model.objectives_ == pytest.approx([scores.sum() + 2 * prior])
    for found, counted in zip(tables_of(model), tables_of(expected), strict=True):
        assert_allclose(found, counted)


@pytest.mark.parametrize("em", ["soft", "hard"])
@pytest.mark.parametrize("smoothing", [0, 0.001, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_objective_with_its_smoothing_term_never_falls(em, smoothing, seed):
    X = [[*words[:3], None, *words[3:]] for words in WORDS[:40]]
    model = HiddenMarkovModel(5, em=em, smoothing=smoothing, max_iter=15, tol=None, random_state=seed).fit(X)
    last = model.score_samples(X).sum() if em == "soft" else model.decode(X)[0].sum()
    last += smoothing * sum(np.log(table).sum() for table in tables_of(model)) if smoothing else 0
    assert model.n_iter_ == 15
    assert np.diff([*model.objectives_, last]).min() > -1e-8
    assert last > model.objectives_[0] + 1


@pytest.mark.parametrize("seed", range(3))
def test_default_em_finds_a_loaded_die(seed):
    casino = HiddenMarkovModel.from_tables([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], [[1 / 6] * 6, [0.1] * 5 + [0.5]])
    X = np.array(casino.sample(300, 30, random_state=0)[0])
    model = HiddenMarkovModel(2, random_state=seed).fit(X)
    assert model.score(X) > casino.score(X) - 2 / len(X)
    assert_allclose(np.sort(model.emissionprob_[:, 5]), [1 / 6, 0.5], atol=0.05)


def test_restarts_keep_the_best_and_a_fixed_point_ends_em():
    gains = []
    for seed in range(4):
        one, many = (HiddenMarkovModel(4, em="hard", n_init=n, random_state=seed).fit(WORDS[:50]) for n in (1, 8))
        gains.append(many.objectives_[-1] - one.objectives_[-1])
        assert one.n_iter_ < one.max_iter
    assert min(gains) >= 0
    assert max(gains) > 0


def test_unconverged_em_warns():
    with pytest.warns(fastml.ConvergenceWarning, match="in 2 iterations"):
        HiddenMarkovModel(4, max_iter=2).fit(WORDS[:50])


def test_threads_do_not_change_soft_em():
    X = np.random.default_rng(0).integers(30, size=(900, 100))
    one, three = (HiddenMarkovModel(9, max_iter=2, tol=None, n_jobs=n).fit(X) for n in (1, 3))
    assert_array_equal(one.emissionprob_, three.emissionprob_)
    assert_array_equal(one.transmat_, three.transmat_)


def test_em_warm_starts_from_a_supervised_fit_and_adds_new_words():
    model = HiddenMarkovModel(warm_start=True, max_iter=3, tol=None).fit(WORDS[:10], TAGS[:10])
    states, old_words = model.states_, set(model.symbols_)
    model.fit(WORDS[10:])
    assert model.states_ == states
    assert set(model.symbols_) == old_words.union(*WORDS)
    assert model.objectives_[-1] > model.objectives_[0]
    assert model.score(WORDS, TAGS) > 0.99


@pytest.mark.parametrize("em", ["soft", "hard"])
def test_rows_sum_to_one_for_an_unreachable_state(em):
    model = HiddenMarkovModel.from_tables([1, 0], [[1, 0], [0.5, 0.5]], [[0.5, 0.5], [1, 0]])
    model.set_params(warm_start=True, smoothing=0, em=em).fit([[0, 1, 1, 1]])
    assert [table.tolist() for table in tables_of(model)] == [[1, 0], [[1, 0], [0.5, 0.5]], [[0.25, 0.75], [0.5, 0.5]]]
    assert_array_equal(model.predict_proba([[0, 7]])[0], [[1, 0], [1, 0]])


def test_a_million_symbols():
    tables = random_tables(3, 4)
    X = np.random.default_rng(0).integers(4, size=(1, 10**6))
    model, peer = HiddenMarkovModel.from_tables(*tables), hmmlearn_model(tables, implementation="scaling")
    likelihood, posteriors = peer.score_samples(X.T)
    assert model.score(X) == pytest.approx(likelihood, rel=1e-10)
    assert_allclose(model.predict_proba(X)[0], posteriors, atol=1e-9)
    [best], [path] = model.decode(X)
    path = np.array(path)
    along = np.log(tables[0][path[0]]) + np.log(tables[1][path[:-1], path[1:]]).sum() + np.log(tables[2][path, X]).sum()
    assert_allclose([best, along], peer.decode(X.T)[0], rtol=1e-10)
    assert np.diff(HiddenMarkovModel(3, max_iter=2, tol=None).fit(X).objectives_) > 0


def test_a_state_that_underflows_is_recovered_in_log_space():
    model, X = HiddenMarkovModel.from_tables(*COINS), [[0] * 10_000 + [1] * 10_001]
    assert model.score(X) == pytest.approx(np.log(0.5) + 10_000 * np.log(0.09), rel=1e-10)
    assert_allclose(model.predict_proba(X)[0], [[0.1, 0.9]] * 20_001)
    assert set(model.predict(X)[0]) == {1}


def test_tiny_probabilities_do_not_underflow():
    model = HiddenMarkovModel.from_tables([1, 0], [[1, 1e-90], [0.5, 0.5]], [[1, 0], [1, 1e-290]])
    assert model.score([[0, 1]]) == pytest.approx(-380 * np.log(10))


@pytest.mark.parametrize("transitions", [np.eye(2), np.full((2, 2), 0.5)])
def test_an_impossible_sequence_is_named(transitions):
    model, X = HiddenMarkovModel.from_tables([0.5, 0.5], transitions, [[1, 0], [1, 0]]), [[0], [], [0, 1, 0], [0]]
    assert model.score_samples(X).tolist() == [0, 0, -np.inf, 0]
    for method in model.predict, model.predict_proba, model.set_params(warm_start=True).fit:
        with pytest.raises(ValueError, match=r"probability zero.*position 1 of sequence 2"):
            method(X)
    assert model.emissionprob_.tolist() == [[1, 0], [1, 0]]


def test_unknown_words_are_tagged_by_suffix_shape_and_case():
    seen = {
        "V": "walking talking going run",
        "NAME": "Ann Bob Carl Dora",
        "N": "table chair lamp sofa",
        "NUM": "1 22 3 4",
    }
    pairs = [([word], [tag]) for tag, words in seen.items() for word in words.split()]
    model = HiddenMarkovModel().fit(*zip(*pairs, strict=True))
    assert model.predict([["singing"], ["Élodie"], ["cable"], ["1999"], ["RUN"]]) == [
        ["V"],
        ["NAME"],
        ["N"],
        ["NUM"],
        ["V"],
    ]


def test_other_unknown_symbols_follow_the_rare_ones():
    X, y = [[0]] * 100 + [[k] for k in range(1, 9)], [["closed"]] * 100 + [["open"]] * 8
    model = HiddenMarkovModel().fit(X, y)
    assert model.predict([[77], [("a", 1)], ["word"], [None]]) == [["open"]] * 3 + [["closed"]]
    assert model.score([[77]]) == pytest.approx(np.log(1 / 108), abs=0.2)


def test_samples_follow_the_tables():
    tables = [0, 0.3, 0.7], [[0.5, 0, 0.5], [1, 0, 0], [0.2, 0.3, 0.5]], [[0, 1], [0.6, 0.4], [1, 0]]
    model = HiddenMarkovModel.from_tables(*tables, states=list("abc"), symbols=[(1,), "z"])
    X, y = model.sample(100, 3000, random_state=0)
    counted = HiddenMarkovModel(smoothing=0).fit(X, y)
    assert counted.symbols_ == ["z", (1,)]
    for found, given in zip((*tables_of(counted)[:2], counted.emissionprob_[:, ::-1]), tables, strict=True):
        assert_allclose(found, given, rtol=0.06)
    assert model.sample(50, random_state=1) == model.sample(50, random_state=1) != model.sample(50)
    assert model.sample(0, 2) == ([[], []], [[], []])


def test_any_container_gives_the_same_model():
    X = np.random.default_rng(0).integers(-3, 3, size=(6, 9)) * 5000
    expected, lists = HiddenMarkovModel(2, max_iter=3, tol=None).fit(X.tolist()), X.tolist()
    columns = pd.Series(lists), pl.Series(lists), pa.array(lists), map(pa.array, lists), map(pd.Series, lists)
    for given in (X, list(X), X.astype(float), X.astype(object), map(tuple, X), *columns):
        model = HiddenMarkovModel(2, max_iter=3, tol=None).fit(given)
        assert (model.symbols_, list(model.objectives_)) == (expected.symbols_, list(expected.objectives_))


def test_empty_sequences_keep_their_places():
    model = HiddenMarkovModel.from_tables(*COINS)
    assert model.predict([[], [1], []]) == [[], [1], []]
    assert (model.predict([]), model.predict_proba([]), model.score([[]])) == ([], [], 0)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (["a text"], None, "text.split"),
        ([1, 2], None, r"pass \[sequence\]"),
        (np.zeros((5, 1), int), None, "X.T"),
        (pd.DataFrame({"a": [1]}), None, "list of sequences"),
        ([[None], []], None, "no symbols"),
        ([np.linspace(0, 1, 200)], None, "measurements"),
        ([["a"]], None, "set n_states"),
        ([["a"]], [["X"], ["Y"]], "1 sequence, but y has 2"),
        ([["a"], ["a", "b"]], [["X"], ["Y"]], "Sequence 1 has 2 tokens in X, but 1 tag"),
        ([["a"], ["a", "b"]], [["X"], ["Y", None]], "position 1 of sequence 1"),
        ([["a"] * 5000], [range(5000)], "limit is 4,096"),
    ],
)
def test_bad_sequences_are_explained(X, y, message):
    with pytest.raises(ValueError, match=message):
        HiddenMarkovModel().fit(X, y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"startprob": [0.5, 0.6]}, "startprob sum to 1.1"),
        ({"transmat": [[1, 0], [2, -1]]}, r"transmat\[1\] include"),
        ({"transmat": [[1, 0], [np.nan, 1]]}, r"transmat\[1\] include"),
        ({"transmat": np.eye(3)}, r"shape \(2, 2\)"),
        ({"emissionprob": [[1], [0, 1]]}, "table of numbers"),
        ({"emissionprob": [1]}, "a row for each state"),
        ({"states": ["a", "a"]}, "states must list 2 distinct"),
        ({"symbols": ["H", "T"]}, "holds 0, which is not among"),
    ],
)
def test_bad_tables_are_explained(change, message):
    given = dict(zip(["startprob", "transmat", "emissionprob"], COINS, strict=True)) | change
    with pytest.raises(ValueError, match=message):
        HiddenMarkovModel.from_tables(**given).predict([[0]])


def test_other_errors_are_explained():
    model = HiddenMarkovModel.from_tables(*COINS)
    with pytest.raises(ValueError, match="n_states is 2"):
        model.fit(WORDS, TAGS)
    with pytest.raises(ValueError, match="No tag of y"):
        model.score([[0]], [["0"]])
    with pytest.raises(MemoryError, match="The sample"):
        model.sample(10**14)


def test_the_model_file_keeps_names_and_an_infinite_objective(tmp_path):
    model = HiddenMarkovModel.from_tables(*COINS, states=[("a", 1), 2], symbols=["h", 7])
    model.set_params(warm_start=True, max_iter=2, tol=None).fit([["h", 7, 7]]).save(tmp_path / "model")
    loaded = fastml.load(tmp_path / "model")
    assert (loaded.states_, loaded.symbols_, *loaded.objectives_) == ([("a", 1), 2], ["h", 7], *model.objectives_)
    assert loaded.objectives_[0] == -np.inf
    assert loaded.score([["new", 7]]) == model.score([["new", 7]])


@pytest.mark.parametrize(
    "change",
    [
        {"states": [0]},
        {"symbols": [0, 0]},
        {"step_counts": np.eye(2)},
        {"symbol_counts": -np.eye(2)},
        {"smoothing": -1.0},
    ],
)
def test_an_altered_file_is_refused(change, save_altered):
    with pytest.raises(fastml.ModelFileError, match="altered"):
        fastml.load(save_altered(HiddenMarkovModel.from_tables(*COINS), change))


def test_accuracy_on_the_treebank(ewt):
    train, test = ewt
    assert HiddenMarkovModel().fit(*train).score(*test) > 0.92


def test_em_finds_alternating_states():
    truth = HiddenMarkovModel.from_tables([0.5, 0.5], [[0.1, 0.9], [0.9, 0.1]], [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
    X, _ = truth.sample(200, 10, random_state=0)
    assert min(HiddenMarkovModel(2, random_state=seed).fit(X).score(X) for seed in range(10)) > truth.score(X) - 1
