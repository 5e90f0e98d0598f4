"""Each kernel on one thread, through the thinnest Python function that calls it: `pytest benchmarks`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from scipy.sparse import csr_matrix

from benchmarks.suites.corpus import corpus
from fastml import LinearSVC, LogisticRegression, SGDClassifier, TextVectorizer
from fastml.core.checks import check_rows
from fastml.features.counting import Counts, TokenRules, count_ngrams
from fastml.features.kl_divergence import ClassMembers, class_divergence
from fastml.features.vocabulary import Vocabulary, document_frequencies
from fastml.features.weighting import scale_and_normalize
from fastml.linalg.weight_tiles import multiply, read_only_tile, transposed_multiplier

Measure: TypeAlias = Callable[..., None]

N_ROWS = 5000
WORD_PAIRS = TokenRules((1, 2))
RULES = {"words": TokenRules((1, 1)), "word pairs": WORD_PAIRS, "characters": TokenRules(None, (2, 5, True))}


@pytest.fixture
def measure(benchmark: BenchmarkFixture) -> Measure:
    """Time a call, after one that compiles it."""

    def warm_then_time(function: Callable[..., object], *args: Any) -> None:
        function(*args)
        benchmark(function, *args)

    return warm_then_time


@pytest.fixture(scope="module")
def texts() -> pa.Array:
    return corpus(N_ROWS)["text"].combine_chunks()


@pytest.fixture(scope="module")
def counts(texts: pa.Array) -> Counts:
    return count_ngrams(texts, WORD_PAIRS)


@pytest.fixture(scope="module", params=[2, 20], ids="{} classes".format)
def labelled(request: pytest.FixtureRequest) -> tuple[csr_matrix, np.ndarray]:
    table = corpus(N_ROWS, request.param)
    return TextVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(table["text"]), table["label"].to_numpy()


@pytest.fixture(scope="module", params=["sparse", "dense"])
def X(request: pytest.FixtureRequest, texts: pa.Array) -> csr_matrix | np.ndarray:
    if request.param == "dense":
        return np.random.default_rng(0).random((N_ROWS, 300), np.float32)
    return TextVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(texts)


@pytest.mark.parametrize("family", RULES)
def test_count_ngrams(measure: Measure, texts: pa.Array, family: str) -> None:
    measure(count_ngrams, texts, RULES[family])


def test_count_ngrams_beyond_ascii(measure: Measure, texts: pa.Array) -> None:
    cyrillic = str.maketrans("0123456789", "абвгдежзий")
    measure(count_ngrams, pa.array(text.translate(cyrillic) for text in texts.to_pylist()), WORD_PAIRS)


def test_document_frequencies(measure: Measure, counts: Counts) -> None:
    measure(document_frequencies, [counts], 2, 1)


def test_look_up(benchmark: BenchmarkFixture, counts: Counts) -> None:
    def fresh_arguments() -> tuple[tuple[Counts], dict[str, Any]]:  # It works in place.
        return (Counts(*map(np.copy, counts)),), {}

    keys, _ = document_frequencies([counts], 2, 1)
    benchmark.pedantic(Vocabulary(keys).look_up, setup=fresh_arguments, rounds=20, warmup_rounds=1)


def test_scale_and_normalize(measure: Measure, labelled: tuple[csr_matrix, np.ndarray]) -> None:
    rows = check_rows(labelled[0])
    column_weights, out = np.ones(rows.n_columns, np.float32), np.empty_like(rows.data)
    measure(scale_and_normalize, rows.indptr, rows.indices, rows.data, column_weights, 2, 0.0, out)


def test_class_divergence(measure: Measure, labelled: tuple[csr_matrix, np.ndarray]) -> None:
    matrix, labels = labelled
    measure(class_divergence, ClassMembers(check_rows(matrix), np.arange(N_ROWS), labels), labels.max() + 1, 1)


def test_check_rows(measure: Measure, X: Any) -> None:
    measure(check_rows, X)


@pytest.mark.parametrize("n_outputs", [1, 20])
def test_multiply(measure: Measure, X: Any, n_outputs: int) -> None:
    measure(multiply, check_rows(X), read_only_tile(np.ones((X.shape[1], n_outputs), np.float32)))


@pytest.mark.parametrize("n_outputs", [1, 20])
def test_multiply_transposed(measure: Measure, X: Any, n_outputs: int) -> None:
    measure(transposed_multiplier(check_rows(X), n_outputs, 1), np.ones((N_ROWS, n_outputs)))


@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_five_sgd_epochs(measure: Measure, labelled: tuple[csr_matrix, np.ndarray], penalty: str) -> None:
    measure(SGDClassifier(penalty=penalty, max_iter=5, tol=None, n_jobs=1).fit, *labelled)


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@pytest.mark.parametrize("kind", [LinearSVC, LogisticRegression])
def test_five_dual_epochs(measure: Measure, labelled: tuple[csr_matrix, np.ndarray], kind: Any) -> None:
    measure(kind(max_iter=5, tol=0, n_jobs=1).fit, *labelled)
