import calendar
import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastml
from fastml import BrownClustering, StructuredPerceptron
from fastml.features.counting import TokenRules, count_ngrams
from fastml.models.sequence import bigrams, brown_exchange, brown_merging
from tests.models.sequence.naive import best_merge, greedy_groups, mutual_information


def random_pairs(seed, scale, n_words=14):
    rng = np.random.default_rng(seed)
    pairs = (scale * rng.exponential(size=(n_words, n_words)) * (rng.random((n_words, n_words)) < 0.7)).astype(np.int64)
    return pairs, pairs.sum(axis=1) + 1


def groups_of(classes):
    return sorted(np.flatnonzero(np.array(classes) == name).tolist() for name in set(classes))


def tokens_of(texts):
    """With a class for each word, `predict` shows the tokens."""
    model = BrownClustering(4096).fit(texts)
    words = [word for [word] in model.clusters_.values()]
    return [[words[i] for i in row] for row in model.predict(texts)]


@pytest.mark.parametrize(("seed", "scale"), [(0, 9), (1, 30), (2, 10**5)])
def test_each_merge_is_the_best_one(seed, scale, monkeypatch):
    monkeypatch.setattr(brown_merging, "_WORK_PER_CALL", 2000)
    pairs, frequencies = random_pairs(seed, scale)
    graph = bigrams.bigram_graph(pairs)
    assert groups_of(brown_merging.greedy_classes(graph, frequencies, 4)) == greedy_groups(pairs, frequencies, 4)

    paths, groups = brown_merging.tree_paths(graph, frequencies), [[word] for word in range(len(pairs))]
    branches = {path[:depth] for path in paths for depth in range(len(path))}
    below = [[word for word, path in enumerate(paths) if path.startswith(branch)] for branch in branches]
    for _ in branches:
        groups = best_merge(pairs, groups, frequencies)
        assert groups[-1] in below
    assert len(groups) == 1


@pytest.mark.parametrize(("seed", "scale"), [(0, 9), (1, 30), (2, 10**5)])
def test_exchange_moves_each_word_to_its_best_class(seed, scale, monkeypatch):
    monkeypatch.setattr(brown_exchange, "_WORK_PER_CALL", 500)
    (pairs, _), classes = random_pairs(seed, scale), np.arange(14) % 4
    expected, members = classes.tolist(), np.eye(4, dtype=np.int64)[classes]
    for word in [*range(14)] * 2:
        options = ([*expected[:word], k, *expected[word + 1 :]] for k in range(4))
        expected = max(options, key=lambda option: mutual_information(pairs, groups_of(option)))
    brown_exchange.exchange_words(bigrams.bigram_graph(pairs), classes, members.T @ pairs @ members, 2)
    assert classes.tolist() == expected


def test_the_attributes_agree_with_each_other(monkeypatch):
    monkeypatch.setattr(bigrams, "_BLOCK_SIZE", 100)
    X = np.random.default_rng(0).zipf(1.5, size=(200, 5)).astype(str).tolist()
    model, counts = BrownClustering(6, min_count=2).fit(X), Counter(itertools.chain(*X))
    words, paths = list(model.paths_), list(model.clusters_)
    assert [counts[word] for word in words] == sorted((n for n in counts.values() if n > 1), reverse=True)
    assert (len(paths), sum(0.5 ** len(path) for path in paths)) == (6, 1)
    assert model.predict(X) == [[paths.index(model.paths_[w]) if w in words else -1 for w in row] for row in X]
    seen = Counter(pair for row in X for pair in itertools.pairwise(row))
    pairs = np.array([[seen[left, right] for right in words] for left in words])
    groups = [list(map(words.index, group)) for group in model.clusters_.values()]
    assert model.mutual_information_ == pytest.approx(mutual_information(pairs, groups))
    assert model.mutual_information_ > model.set_params(max_iter=0).fit(X).mutual_information_


def test_with_few_words_each_is_a_class_and_tokens_stay_as_they_are():
    assert BrownClustering().fit([["New York", "A", "New York"], None, []]).paths_ == {"New York": "0", "A": "1"}


def test_texts_are_tokenised_and_case_folded():
    texts = ["It's 2 GO!", None, "", "cr\u00e8me cre\u0300me CR\u00c8ME", "किताब अच्छी है", "电影😍", "so\u00adft 한국"]
    expected = [
        ["it", "'", "s", "2", "go", "!"],
        [],
        [],
        ["crème"] * 3,
        ["किताब", "अच्छी", "है"],
        [*"电影😍"],
        ["soft", "한국"],
    ]
    for column in texts, pd.Series(texts), pa.array(texts):
        assert tokens_of(column) == expected


def test_the_tokens_are_those_of_the_vectorizers():
    rng, alphabet = (
        np.random.default_rng(0),
        [*"aB7 .-\n\0éßİ½ﬁ¨电か゛한ıΣ😍\u0301\u0323\u200b\u200d\ufe0f\ud800"],
    )
    texts = ["".join(alphabet[k] for k in rng.integers(len(alphabet), size=8)) for _ in range(1000)]

    def keys(text):
        counts = count_ngrams([text], TokenRules((1, 1)))
        return Counter(dict(zip(counts.indices.tolist(), counts.data.tolist(), strict=True)))

    for text, tokens in zip(texts, tokens_of(texts), strict=True):
        assert (keys(text).total(), keys(text)) == (len(tokens), keys(" ".join(tokens))), ascii(text)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one text", "one string"),
        (["one", "list", "of", "tokens"], r"pass \[tokens\]"),
        (["a a a"], "needs two words"),
        ([], "needs two words"),
        ([[1, 2]], "one of its tokens is 1"),
        (["a text", ["tokens"]], "string in row 1"),
    ],
)
def test_bad_texts_are_explained(X, message):
    with pytest.raises(ValueError, match=message):
        BrownClustering().fit(X)


def test_an_altered_file_is_refused(save_altered):
    with pytest.raises(fastml.ModelFileError, match="altered"):
        fastml.load(save_altered(BrownClustering().fit(["a b"]), {"paths": {"a": 0}}))


@pytest.fixture(scope="module")
def english(ewt):
    return BrownClustering().fit(ewt[0][0])


def test_weekdays_fall_together_and_so_do_months(english):
    days, months = calendar.day_name, set(calendar.month_name) - {""}
    [day_path], [month_path] = ({english.paths_[word] for word in words} for words in (days, months))
    assert day_path != month_path


def test_clusters_help_when_labels_are_few(english, ewt):
    (words, tags), test = ewt
    without, helped = (
        StructuredPerceptron(clusters=c).fit(words[::125], tags[::125]).score(*test) for c in (None, english)
    )
    assert helped > without + 0.01
