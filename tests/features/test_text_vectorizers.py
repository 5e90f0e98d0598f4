import bz2
import multiprocessing
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import feature_extraction
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import fastml
from fastml import HashingVectorizer, NotFittedError, TextVectorizer
from fastml.features.counting import Buckets, TokenRules, count_ngrams
from tests.features import naive

TRAIN, TEST = naive.random_texts(60), naive.random_texts(20, seed=1)
LARGE = naive.random_texts(3000, n_words=120)  # Several blocks.
VECTORIZERS = [HashingVectorizer, TextVectorizer]
# scikit-learn's, with our defaults and with tokens that agree with ours on these texts.
SklearnTfidf = partial(feature_extraction.text.TfidfVectorizer, sublinear_tf=True, dtype=np.float32)


def assert_same(matrix, other):
    assert matrix.shape == other.shape
    assert (matrix != other).nnz == 0


def sorted_columns(*matrices):
    """The matrices' rows, with the columns in an order that depends only on their values."""
    table = np.vstack([matrix.toarray() for matrix in matrices])
    return table[:, np.argsort(np.random.default_rng(0).random(len(table)) @ table)]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"ngram_range": (1, 2), "min_df": 2},
        {"ngram_range": (2, 3), "sublinear_tf": False, "norm": "l1"},
        {"min_df": 0.05, "max_df": 0.5},
        {"min_df": 3, "max_df": 10, "use_idf": False, "norm": None},
        {"binary": True, "dtype": np.float64},
        {"max_features": 5, "max_df": 0.7},
        {"analyzer": "char", "ngram_range": (2, 4)},
        {"analyzer": "char_wb", "ngram_range": (3, 6)},
    ],
    ids=str,
)
def test_tf_idf_matches_scikit_learn(params):
    ours, theirs = TextVectorizer(**params), SklearnTfidf(**params)
    found, expected = (sorted_columns(each.fit_transform(TRAIN), each.transform(TEST)) for each in (ours, theirs))
    assert_allclose(found, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(("binary", "kept"), [(False, "often"), (True, "wide")])
def test_max_features_counts_occurrences_as_scikit_learn_does(binary, kept):
    texts = ["often often often often wide", "wide", "wide rare"]
    assert list(SklearnTfidf(max_features=1, binary=binary).fit(texts).vocabulary_) == [kept]
    assert TextVectorizer(max_features=1, binary=binary).fit(texts).transform([kept]).toarray().tolist() == [[1]]


@pytest.mark.parametrize("max_features", [None, 20])
def test_columns_are_ordered_by_descending_document_frequency(max_features):
    vectorizer = TextVectorizer(max_features=max_features)
    frequencies = vectorizer.fit_transform(TRAIN).getnnz(axis=0)
    assert frequencies.tolist() == sorted(frequencies, reverse=True)
    assert_allclose(vectorizer.idf_, np.log(61 / (1 + frequencies)) + 1)


def test_kl_favours_words_that_predict_the_class():
    texts, labels = ["fine film", "fine day", "dull film", "dull day"], ["pos", "pos", "neg", "neg"]
    vectorizer = TextVectorizer(kl_power=0.25, norm=None).fit(texts, labels)
    fine, film = vectorizer.transform(["fine", "film"]).data
    divergence = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)  # Two rows and a pseudo-count of 2 give p = (3/4, 1/4).
    assert fine == pytest.approx((np.log(5 / 3) + 1) * divergence**0.25)
    assert 0 < film < fine / 20
    with pytest.raises(ValueError, match="requires y"):
        vectorizer.fit(texts)


@pytest.mark.parametrize("params", [{}, {"norm": "l1"}, {"binary": True}, {"norm": None, "dtype": "float64"}], ids=str)
def test_hashed_rows_are_scaled_buckets(params):
    vectorizer = HashingVectorizer(n_features=16, ngram_range=(1, 2), **params)
    expected = np.zeros((len(TRAIN), 16), vectorizer.dtype)
    for i, row in enumerate(naive.row_dicts(count_ngrams(TRAIN, TokenRules((1, 2)), Buckets(16, True)))):
        expected[i, list(row)] = 1 if vectorizer.binary else list(row.values())
    expected = normalize(expected, vectorizer.norm) if vectorizer.norm else expected
    assert_allclose(vectorizer.transform(TRAIN).toarray(), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("kind", VECTORIZERS)
def test_case_and_shapes_count_when_asked(kind):
    def n_columns(**params):
        return len(set(kind(**params).fit_transform(["URGENT", "urgent", "FREE"]).indices))

    assert (n_columns(), n_columns(lowercase=False), n_columns(word_shapes=True)) == (2, 3, 3)


@pytest.mark.parametrize("kind", VECTORIZERS)
@pytest.mark.parametrize(
    ("positive", "negative", "query"),
    [("这部电影很好看", "服务太差了", "电影好看"), ("parcel came 😍", "parcel came 😡", "😍"), ("x 7", "y 9", "7")],
)
def test_texts_are_told_apart_in_a_pipeline(kind, positive, negative, query):
    pipeline = clone(make_pipeline(kind(ngram_range=(1, 2)), LinearSVC())).fit([positive, negative], ["pos", "neg"])
    assert pipeline.predict([query, negative]).tolist() == ["pos", "neg"]


def test_empty_missing_and_unseen_texts_keep_their_places():
    vectorizer = TextVectorizer().fit(["fine"])
    assert vectorizer.transform(["", "fine", None, "unseen", " "]).toarray().tolist() == [[0], [1], [0], [0], [0]]
    assert vectorizer.transform([]).shape == (0, 1)


@pytest.mark.parametrize("kind", VECTORIZERS)
def test_one_string_is_not_a_list_of_characters(kind):
    with pytest.raises(ValueError, match="one string"):
        kind().fit(TRAIN).transform("a fine film")


@pytest.mark.parametrize(
    ("texts", "params"), [([], {}), (["", None], {}), (["a", "b"], {"min_df": 10**30}), (["a"], {"max_df": 0.5})]
)
def test_no_columns_is_an_error(texts, params):
    with pytest.raises(ValueError, match="No n-gram is left"):
        TextVectorizer(**params).fit(texts)


@pytest.mark.parametrize("params", [{"ngram_range": (0, 1)}, {"norm": "max"}, {"dtype": int}, {"n_jobs": 0}], ids=str)
@pytest.mark.parametrize("kind", VECTORIZERS)
def test_illegal_parameter_is_named_whenever_it_is_set(kind, params):
    message = f"{kind.__name__}'s {min(params)} must be"
    with pytest.raises(ValueError, match=message):
        kind(**params).fit(TRAIN)
    with pytest.raises(ValueError, match=message):
        kind().fit(TRAIN).set_params(**params).transform(TEST)


@pytest.mark.parametrize("params", [{"ngram_range": (1, 2)}, {"lowercase": False}, {"sublinear_tf": False}], ids=str)
def test_changed_rules_need_a_new_fit(tmp_path, params):
    vectorizer = TextVectorizer().fit(TRAIN).set_params(**params)
    with pytest.raises(NotFittedError, match="call fit again"):
        vectorizer.transform(TEST)
    with pytest.raises(NotFittedError, match="call fit again"):
        vectorizer.save(tmp_path / "model")
    assert_same(vectorizer.fit(TRAIN).transform(TEST), TextVectorizer(**params).fit(TRAIN).transform(TEST))


@pytest.mark.parametrize("kind", VECTORIZERS)
def test_saved_and_pickled_copies_give_the_same_rows(tmp_path, kind):
    vectorizer = kind(analyzer="char_wb", ngram_range=[2, 3], norm="l1", dtype=np.float64).fit(TRAIN)
    vectorizer.save(tmp_path / "model")
    for copy in (fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(vectorizer))):
        assert_same(copy.set_params(n_jobs=3).transform(TEST), vectorizer.transform(TEST))


@pytest.mark.parametrize(
    "kind", [HashingVectorizer, partial(TextVectorizer, min_df=2, max_features=999, kl_power=0.25)]
)
def test_rows_do_not_depend_on_threads_blocks_or_the_kind_of_column(kind):
    labels = np.arange(len(LARGE)) % 3
    expected = kind(ngram_range=(1, 2), n_jobs=1).fit_transform(LARGE, labels)
    for n_jobs, texts in [(2, LARGE), (7, pa.chunked_array([LARGE[:7], LARGE[7:]]))]:
        vectorizer = kind(ngram_range=(1, 2), n_jobs=n_jobs)
        assert_same(vectorizer.fit_transform(texts, labels), expected)
        assert_same(vectorizer.transform(texts), expected)
        assert_same(vectorizer.transform(LARGE[-1:]), expected[-1:])


def test_four_threads_share_a_vectorizer_while_it_meets_new_scripts():
    vectorizer = TextVectorizer(n_jobs=2).fit(LARGE)
    batches = [[*LARGE, chr(first) + " w1"] for first in (0x0531, 0x10A0, 0x13A0, 0x1200)]
    with ThreadPoolExecutor(4) as pool:
        for batch, rows in zip(batches, list(pool.map(vectorizer.transform, batches)), strict=True):
            assert_same(rows, vectorizer.transform(batch))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_gives_the_same_rows():
    vectorizer = TextVectorizer(n_jobs=2)
    expected = vectorizer.fit_transform(LARGE)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(vectorizer.transform, [LARGE]).get(timeout=120), expected)


def test_texts_in_twenty_languages_match_plain_python(data_dir):
    lines = bz2.decompress((data_dir / "languages/test.tsv.bz2").read_bytes()).decode().split("\n")[1:-1:5]
    texts = [line.partition("\t")[2] for line in lines]
    rows = TextVectorizer(ngram_range=(1, 2), sublinear_tf=False, use_idf=False, norm=None).fit_transform(texts)
    expected = [Counter(naive.features(text, TokenRules((1, 2)))) for text in texts]
    assert_array_equal(rows.getnnz(axis=1), list(map(len, expected)))
    assert naive.nameless_columns(naive.row_dicts(rows)) == naive.nameless_columns(expected)
