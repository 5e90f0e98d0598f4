import doctest
import pickle
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import string_kernel, tree_kernel
from fastml.models.kernel_machines.text_kernels import string_kernel as strings
from fastml.models.kernel_machines.text_kernels import tree_kernel as trees
from fastml.models.kernel_machines.text_kernels.string_kernel import StringKernel
from fastml.models.kernel_machines.text_kernels.tree_kernel import TreeKernel
from fastml.runtime.arrays import TooLargeError


def random_texts(n, seed):
    rng, letters = np.random.default_rng(seed), ["a", "a", "b", "A", " ", "\0", "é", "e\u0301", "好", "😍", "\ud800"]
    return ["".join(letters[k] for k in rng.integers(len(letters), size=rng.integers(40))) for _ in range(n)]


def substrings(text, max_length):
    return Counter(text[i : i + n] for n in range(1, max_length + 1) for i in range(len(text) - n + 1))


def random_tree(rng, depth=3):
    """(label, children), where a child is a tree or a word. Words and labels share their spellings."""
    children = (
        random_tree(rng, depth - 1) if depth and rng.random() < 0.7 else str(rng.choice(["A", "x"]))
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 3]))
    )
    return str(rng.choice(["A", "B"])), tuple(children)


def random_trees(n, seed):
    rng = np.random.default_rng(seed)
    return [random_tree(rng) for _ in range(n)]


def bracketed(tree):
    return tree if isinstance(tree, str) else f"({' '.join([tree[0], *map(bracketed, tree[1])])})"


def subtrees(tree):
    """Every piece that starts at the root, and every piece anywhere. A child that is cut off is `[label]`."""
    choices, everywhere = [], []
    for child in tree[1]:
        rooted, below = ([], []) if isinstance(child, str) else subtrees(child)
        choices.append([child if isinstance(child, str) else f"[{child[0]}]", *rooted])
        everywhere += below
    rooted = [f"({tree[0]} {' '.join(choice)})" for choice in product(*choices)]
    return rooted, everywhere + rooted


def equal_pairs(lefts, rights, weight=lambda piece: 1):
    return np.array([[sum(x[p] * y[p] * weight(p) for p in x.keys() & y.keys()) for y in rights] for x in lefts])


@pytest.fixture(params=["strings", "trees"])
def family(request):
    """The function, its prepared form, and some texts."""
    if request.param == "strings":
        return string_kernel, lambda Y, normalize: StringKernel(Y, 5, normalize, 2), ["", *random_texts(60, 0)]
    texts = ["", *map(bracketed, random_trees(60, 0))]
    return tree_kernel, lambda Y, normalize: TreeKernel(Y, 1, normalize, 2), texts


@pytest.fixture
def small_blocks(monkeypatch, small_tiles):
    monkeypatch.setattr("fastml.features.texts._MIN_BLOCK_BYTES", 64)
    monkeypatch.setattr("fastml.features.texts._MAX_BLOCK_BYTES", 256)
    monkeypatch.setattr("fastml.models.kernel_machines.text_kernels.string_kernel._KEYS_PER_CALL", 100)
    for name, value in ("_PAIRS_PER_TASK", 500), ("_PAIRS_PER_CALL", 40), ("_MIRRORED_ROWS", 16):
        monkeypatch.setattr(trees, name, value)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("max_length", "n_jobs"), [(1, 1), (3, 2), (50, 7)])
def test_strings_match_enumeration(max_length, n_jobs):
    X, Y = random_texts(40, 1), random_texts(140, 2)
    lefts, rights = ([substrings(text, max_length) for text in texts] for texts in (X, Y))
    assert_array_equal(string_kernel(X, Y, max_length=max_length, n_jobs=n_jobs), equal_pairs(lefts, rights))
    assert_array_equal(string_kernel(X, max_length=max_length, n_jobs=n_jobs), equal_pairs(lefts, lefts))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("decay", "n_jobs"), [(1, 1), (0.5, 2), (0.1, 7)])
def test_trees_match_enumeration(decay, n_jobs):
    X, Y = random_trees(40, 1), random_trees(60, 2)
    lefts, rights = ([Counter(subtrees(tree)[1]) for tree in side] for side in (X, Y))
    for others, counts in (map(bracketed, Y), rights), (None, lefts):
        expected = equal_pairs(lefts, counts, lambda piece: decay ** piece.count("("))
        assert_allclose(tree_kernel(map(bracketed, X), others, decay=decay, n_jobs=n_jobs), expected, rtol=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_normalising_gives_cosines_and_leaves_an_empty_text_at_zero(family):
    function, _, texts = family
    plain = function(texts)
    roots = np.sqrt(np.maximum(plain.diagonal(), 1))
    square = function(texts, normalize=True)
    assert_allclose(square, plain / np.outer(roots, roots))
    assert_array_equal(square, square.T)
    assert_array_equal(square.diagonal(), [bool(text) for text in texts])
    assert_allclose(function(texts[:30], texts[20:], normalize=True), square[:30, 20:])


@pytest.mark.parametrize("normalize", [False, True])
def test_a_prepared_side_serves_many_calls_and_pickles(family, normalize):
    function, prepare, texts = family
    expected = function(texts, normalize=normalize)
    prepared = pickle.loads(pickle.dumps(prepare(texts[:25], normalize)))
    for block in slice(0, 1), slice(1, 30), slice(30, None):
        assert_allclose(prepared.matrix(texts[block], 2), expected[block, :25])
    assert_array_equal(prepared.diagonal(texts, 2), expected.diagonal())
    assert_array_equal(prepared.diagonal(None, 2), expected.diagonal()[:25])
    with pytest.raises(ValueError, match=r"shape \(2, 25\)"):
        prepared.matrix(texts[:2], 1, np.empty((2, 24)))


def test_any_column_of_texts_will_do(family):
    texts = ["(A é)", None, "(B (A é) 😍)"]
    expected = family[0]([text or "" for text in texts])
    for column in tuple(texts), pd.Series(texts), pa.chunked_array([texts[:1], [], texts[1:]], pa.string()):
        assert_array_equal(family[0](column), expected)
    assert_array_equal(family[0](texts, [""]), np.zeros((3, 1)))


@pytest.mark.parametrize(
    ("args", "params", "message"),
    [
        (["(A b)"], {}, "one string"),
        ([["(A b)"], "(A b)"], {}, "one string"),
        ([[]], {}, "X holds no texts"),
        ([["(A b)"], []], {}, "Y holds no texts"),
        ([["(A b)", 3]], {}, "row 1"),
        ([["(A b)"]], {"normalize": 1}, "normalize"),
        ([["(A b)"]], {"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_is_named(family, args, params, message):
    with pytest.raises(ValueError, match=message):
        family[0](*args, **params)


@pytest.mark.parametrize("bad", [0, 1001, 1.5, True, None])
def test_parameters_are_checked(bad):
    with pytest.raises(ValueError, match="max_length"):
        string_kernel(["a"], max_length=bad)
    with pytest.raises(ValueError, match="decay"):
        tree_kernel(["(A b)"], decay=bad)


def test_a_huge_matrix_is_refused_before_any_text_is_read(family):
    with pytest.raises(TooLargeError, match="1,000,000 by 1,000,000"):
        family[0]([3] * 10**6)


def test_counts_past_float32_are_exact_and_a_huge_text_is_refused():
    assert string_kernel(["a" * 100_001], max_length=2) == 100_001**2 + 100_000**2
    with pytest.raises(ValueError, match="Lower max_length"):
        string_kernel(["a" * 40_000], max_length=1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(A (B c)", "never closed"),
        ("(A b))", "never opened"),
        ("(A ( ))", "empty"),
        ("plain words", "outside"),
        ("(A b) c", "outside"),
        ("(A b) (A b)", "outside"),
    ],
)
def test_a_malformed_tree_is_named_by_row(text, cause):
    with pytest.raises(ValueError, match=f"Row 2 .*{cause}"):
        tree_kernel(["(A b)", "", text])


def test_spacing_does_not_matter_and_a_root_may_have_no_label():
    assert_array_equal(tree_kernel(["(S (A b) (C d))", " ( S\n\t(A  b )(C d) ) "]), np.full((2, 2), 6))
    assert_array_equal(tree_kernel(["( (A b) )", "((A b))"], ["((A b))", "(A b)"]), [[3, 1], [3, 1]])


def test_depth_is_no_obstacle():
    depth = 20_000
    chain = "".join(f"(N{k} " for k in range(depth)) + "w" + ")" * depth
    assert tree_kernel([chain]) == depth * (depth + 1) / 2
    # Without the heavy child first, a comb would need a level for each tooth.
    parsed, _ = trees.parse_trees(["(A (B x) " * depth + "y" + ")" * depth])
    assert parsed.levels.max() == 1


def test_overflow_names_the_row_and_the_remedy():
    bush = "(S " + "(A x)" * 1100 + ")"
    with pytest.raises(ValueError, match=r"row 1 .* Lower decay"):
        tree_kernel(["(A x)", bush])
    assert_allclose(tree_kernel([bush], decay=0.5), 0.5 * 1.5**1100)


@pytest.mark.parametrize("module", [strings, trees])
def test_the_examples_run(module):
    assert doctest.testmod(module) == (0, 1)
