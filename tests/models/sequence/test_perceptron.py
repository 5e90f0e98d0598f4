import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV

import fastml
from fastml import BrownClustering, StructuredPerceptron
from fastml.core.checks import check_rows
from fastml.models.sequence import perceptron_training
from fastml.models.sequence.orthography import CASED, PREFIXES, SHAPE, SUFFIXES, TYPES, WORD, word_hashes
from fastml.models.sequence.token_features import TokenFeaturizer
from fastml.models.sequence.trellis import Trellis
from fastml.runtime.arrays import offsets_of
from tests.models.sequence.naive import averaged_perceptron, tagged_sentences

WORDS, TAGS = tagged_sentences(200)
NEW = tagged_sentences(50, seed=1)
PATHS = {"cat": "00", "dog": "00", "runs": "1", "eats": "1"}


@pytest.mark.parametrize(("n_tags", "margin"), [(3, 0), (8, 2), (17, 5)])
def test_training_agrees_with_a_naive_perceptron(n_tags, margin, monkeypatch):
    monkeypatch.setattr(perceptron_training, "MAX_SEGMENT_LENGTH", 8)
    monkeypatch.setattr(perceptron_training, "_WORK_PER_CALL", 5000)
    rng, lengths = np.random.default_rng(0), [1, 5, 0, 30, 8, 3]
    rows = [rng.integers(-2, 3, size=(n, 6)).astype(np.float32) for n in lengths]
    tags = [rng.integers(n_tags, size=n, dtype=np.int32) for n in lengths]
    trellis = Trellis(offsets_of(lengths).view(np.int64), n_tags)
    found, _ = perceptron_training.train(
        check_rows(csr_array(np.vstack(rows))), np.concatenate(tags), trellis, 3, np.float32(margin), None
    )
    for table, expected in zip(found, averaged_perceptron(rows, tags, n_tags, 3, margin, 8), strict=True):
        assert_allclose(table[:, :n_tags], expected, atol=1e-4)


@pytest.mark.usefixtures("chunks")
def test_it_tags_new_words_and_stops_at_zero_training_error():
    tagger = StructuredPerceptron(max_iter=1000).fit(WORDS, TAGS)
    assert tagger.n_iter_ < 50
    assert tagger.classes_.tolist() == ["ADJECTIVE", "ADVERB", "GERUND", "PAST"]
    assert tagger.predict([[], *NEW[0], []]) == [[], *NEW[1], []]
    assert tagger.predict([]) == []


def test_transitions_carry_through_a_million_tokens():
    tags = [0, 1, 2, 3] * 250_000
    X, y = [[f"s{k}", *"x" * 8] for k in range(4)] * 5, [tags[k : k + 9] for k in range(4)] * 5
    assert StructuredPerceptron().fit(X, y).predict([["s1", *"x" * (10**6 - 2)]]) == [tags[1:]]


def test_one_long_training_sequence_teaches_as_much_as_many():
    assert StructuredPerceptron(max_iter=2).fit(*tagged_sentences(1, 3000)).score(*NEW) > 0.98


def test_one_tag_is_enough(tmp_path):
    StructuredPerceptron().fit([["a"]], [[("only", 1)]]).save(tmp_path / "model")
    assert fastml.load(tmp_path / "model").predict([["b", 3, None]]) == [[("only", 1)] * 3]


@pytest.mark.parametrize(
    ("attribute", "same", "other"),
    [
        (WORD, ["cr\u00e8me", "cre\u0300me", "CR\u00c8ME"], "creme"),
        (CASED, ["\u00c9t\u00e9", "E\u0301te\u0301"], "\u00e9t\u00e9"),
        (SHAPE, ["B-day2", "ÉU-é99"], "B.day2"),
        (TYPES, ["Anne-Marie", "A.B.c"], "anne-Marie"),
        (PREFIXES[1], ["undo", "UN"], "u"),
        (SUFFIXES[2], ["идёт", "ведёт", "ДЁТ"], "ёт"),
    ],
)
def test_orthographic_hashes(attribute, same, other):
    *alike, unlike = word_hashes([*same, other])[:, attribute]
    assert len(set(alike)) == 1
    assert unlike not in alike


def test_features_stay_within_their_sequence_and_keep_their_hashes():
    def keys(X):
        return TokenFeaturizer(True, PATHS, None).encode(X).keys(slice(0, 9)).indices.tolist()

    assert keys([["The", "cat"], ["runs"]]) == keys([["The", "cat"]]) + keys([["runs"]])
    assert sum(keys([["The", "Cat"], ["naïve"]])) == 173711166291  # Saved taggers rely on them.


@pytest.mark.parametrize(
    "describe",
    [
        lambda word: [f"ends={word[-2:]}"],
        lambda word: {f"ends={word[-2:]}"},
        lambda word: {"ends": word[-2:], "nothing": None, "more": ["a", "b"]},
        lambda word: {end: 2.5 * word.endswith(end) for end in ("ng", "ed", "ly", "us")},
        lambda word: {"word": word},
    ],
)
def test_tokens_may_bring_their_own_features(describe, tmp_path):
    X, new = ([list(map(describe, words)) for words in part] for part in (WORDS, NEW[0]))
    StructuredPerceptron().fit(X, TAGS).save(tmp_path / "model")
    tagger = fastml.load(tmp_path / "model")
    assert tagger.score(new, NEW[1]) > 0.98
    with pytest.raises(ValueError, match="The tokens are words, but in fit were dicts"):
        tagger.predict(NEW[0])


@pytest.mark.parametrize("unit", [1000, 1.7e18])
def test_a_number_in_any_unit_drowns_no_word_and_is_learnt_from(unit):
    rng = np.random.default_rng(0)
    words, numbers = rng.choice(list("abc"), (400, 8)), rng.choice([0.1, 1], (400, 8))
    tokens = [
        [{"word": str(w), "n": n * unit} for w, n in zip(*row, strict=True)] for row in zip(words, numbers, strict=True)
    ]
    tags = np.where((words == "a") & (numbers == 1), "large", words).tolist()
    assert StructuredPerceptron().fit(tokens[:300], tags[:300]).score(tokens[300:], tags[300:]) > 0.99


def test_a_function_adds_features_but_cannot_be_saved(tmp_path):
    def is_repeated(tokens, i):
        return {"repeated": tokens[i] == tokens[0]}

    X = np.random.default_rng(0).integers(4, size=(200, 9))
    tagger = StructuredPerceptron(features=is_repeated).fit(X[:150], X[:150] == X[:150, :1])
    assert tagger.score(X[150:], X[150:] == X[150:, :1]) > 0.99
    for _ in "as fitted", "changed since":
        with pytest.raises(ValueError, match="Cannot save 'features'"):
            tagger.save(tmp_path / "model")
        tagger.set_params(features=None)


def test_clusters_reach_unlabelled_words_and_are_saved(tmp_path):
    clusters = BrownClustering(2).fit(["cat runs", "dog eats", "cat eats", "dog runs"])
    X, y, new, expected = [["cat"], ["runs"]], [["N"], ["V"]], [["eats"], ["DOG"]], [["V"], ["N"]]
    for given in PATHS, clusters:
        tagger = StructuredPerceptron(clusters=given, word_features=False).fit(X, y)
        tagger.save(tmp_path / "model")
        assert tagger.predict(new) == fastml.load(tmp_path / "model").predict(new) == expected
    clusters.fit(["other words entirely"])
    tagger.save(tmp_path / "model")
    assert tagger.predict(new) == fastml.load(tmp_path / "model").predict(new) == expected


def test_searches_keep_fitted_clusters():
    tagger = StructuredPerceptron(clusters=BrownClustering(4).fit(WORDS))
    assert fastml.cross_validate(tagger, WORDS, TAGS, cv=3).mean > 0.95
    assert GridSearchCV(tagger, {"margin": [0, 2]}, cv=2).fit(WORDS, TAGS).best_score_ > 0.95
    with pytest.raises(ValueError, match="no effect"):
        tagger.set_params(clusters__n_clusters=9)


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"clusters": BrownClustering()}, [["a", "b"]], "a fitted BrownClustering"),
        ({"word_features": False}, [["a", "b"]], "no features"),
        ({"min_df": 3}, [["a", "b"]], "min_df is 3"),
        ({"features": lambda tokens, i: "a"}, [["a", "b"]], "position 0 of sequence 0 must be a dict or a list"),
        ({}, [[{"a": 1}, "b"]], "position 1 of sequence 0 must be a dict or a list"),
        ({}, [[{"a": 1}, {"size": np.nan}]], "'size' is nan at position 1"),
        ({}, [[{"a": 1}, {"size": 1e30}]], "'size' is 1e"),
        ({}, [[{"a": 1}, {"size": {}}]], "'size' in row 1"),
    ],
)
def test_bad_input_is_explained(params, X, message):
    with pytest.raises(ValueError, match=message):
        StructuredPerceptron(**params).fit(X, [[0, 1]])


@pytest.mark.parametrize(
    "change", [{"tags": [0]}, {"keys": np.ones(1, np.uint32)}, {"steps": np.eye(2, dtype="f4")}, {"paths": {"a": 1}}]
)
def test_an_altered_file_is_refused(change, save_altered):
    with pytest.raises(fastml.ModelFileError, match="altered"):
        fastml.load(save_altered(StructuredPerceptron().fit([["a", "b"]], [[0, 1]]), change))


def test_accuracy_on_the_treebank(ewt):
    train, test = ewt
    assert StructuredPerceptron(max_iter=4).fit(*train).score(*test) > 0.945
