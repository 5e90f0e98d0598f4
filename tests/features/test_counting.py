"""The tokeniser as a whole: the alphabet, the n-grams and their counts."""

import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fastml import HashingVectorizer
from fastml.features.counting import MAX_NGRAM, Buckets, TokenRules, count_ngrams, stack
from tests.features import naive

WORDS = TokenRules((1, 1))
LETTERS = "abAB17  \t\n\x00.'_éÉe\u0301\u0323ßςΣﬁ½Ａ\u00a0\u200b\u200d\u00ad\ufe0fकिै५这部かがｶกี้한ᄀ😍\ud800\ufdfa"
RULES = [
    TokenRules((1, 1)),
    TokenRules((1, 3), lowercase=False),
    TokenRules((2, 2)),
    TokenRules(None, (1, 3, False)),
    TokenRules(None, (1, 2, True), lowercase=False),
    TokenRules(None, (4, 6, True)),
    TokenRules((1, 2), (2, 4, True), shapes=True),
]


def counted(texts, rules=WORDS, **options):
    return naive.row_dicts(count_ngrams(texts, rules, **options))


def assert_matches_plain_python(texts, rules):
    expected = [Counter(naive.features(text, rules)) for text in texts]
    assert naive.nameless_columns(counted(texts, rules)) == naive.nameless_columns(expected)


@pytest.mark.parametrize("rules", RULES, ids=str)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(texts=st.lists(st.lists(st.sampled_from(LETTERS), max_size=30).map("".join), max_size=6))
@example(texts=["URGENT v1agra for Bob", "FREE c1alis, Ann", "ab ba", "ba ab", "a b"])
def test_counts_match_plain_python(rules, texts):
    assert_matches_plain_python(texts, rules)


def test_long_texts_between_short_ones_match_plain_python():
    texts = [*naive.random_texts(3, 9000), *naive.random_texts(20), "ab" * 300, "ba" * 300, ""]
    assert_matches_plain_python(texts, TokenRules((1, 2)))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("किताब अच्छी है", ["किताब", "अच्छी", "है"]),
        ("x 7 y 9", ["x", "7", "y", "9"]),
        ("isn't it?!", ["isn", "'", "t", "it", "?", "!"]),
        ("came😍😡", ["came", "😍", "😡"]),
        ("电影ok好", ["电", "影", "ok", "好"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("좋은 영화", ["좋은", "영화"]),
    ],
)
def test_tokens(text, tokens):
    whole, *parts = counted([text, *tokens])
    assert [list(part.values()) for part in parts] == [[1]] * len(tokens)
    assert list(whole) == [key for part in parts for key in part]


@pytest.mark.parametrize(
    "texts",
    [
        ["cr\u00e8me", "cre\u0300me", "CR\u00c8ME", "ｃｒèｍｅ", "crè\u00adme", "\ufeffcrème\r\n"],
        ["Straße", "STRASSE"],
        ["ΟΔΟΣ", "οδος"],
        ["\u2764", "\u2764\ufe0f"],
    ],
)
def test_spellings_of_one_word_give_one_row(texts):
    first, *others = counted(texts)
    assert len(first) == 1
    assert others == [first] * len(others)


@pytest.mark.parametrize("lowercase", [True, False])
def test_ascii_gives_the_same_keys_on_the_fast_path_and_through_the_alphabet(lowercase):
    rng, rules = np.random.default_rng(0), TokenRules((1, 2), lowercase=lowercase)
    pieces = [*map(chr, range(128)), *(("Ab3dEfg" * 20)[:n] for n in range(2, 140))]
    texts = ["".join(pieces[k] for k in rng.integers(len(pieces), size=6)) for _ in range(2000)]
    with_soft_hyphens = ["\u00ad".join(text) for text in texts]
    assert counted(with_soft_hyphens, rules) == counted(texts, rules)


def test_marks_matter():
    assert len({key for row in counted(["किताब", "कताब", "कीताब", "कतिाब", "creme", "crème"]) for key in row}) == 6


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text())
def test_normal_forms_give_one_row(text):
    rows = counted([unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")], TokenRules((1, 2)))
    assert rows == counted([text], TokenRules((1, 2))) * 4


@pytest.mark.parametrize("text", ["", ".", "." * 500, "A " * 250, "\ufdfa" * 50, "\U0010ffff"])
@pytest.mark.parametrize("within_words", [False, True])
@pytest.mark.parametrize("high", [1, MAX_NGRAM])
def test_densest_texts_fit_their_buffers(text, within_words, high):
    assert_matches_plain_python([text], TokenRules((1, high), (1, high, within_words), shapes=True))


@pytest.mark.parametrize(
    ("text", "rules", "keys"),
    [
        ("Fine film!", TokenRules((1, 2)), [2129857586, 2386395364, 2869055621, 3024646207, 3793982963]),
        ("Crème किताब 好 한 😍", WORDS, [228669847, 1378102529, 1628067661, 3870074515, 4123324941]),
        ("Fine", TokenRules((1, 1), lowercase=False), [4270732757]),
        ("pneumonoultramicroscopic", WORDS, [2496730857]),
        ("a bc", TokenRules(None, (2, 3, False)), [917711582, 1045146634, 1292102634, 1523074920, 4109096494]),
        ("ab", TokenRules(None, (2, 3, True)), [495966510, 1101329848, 2003840850, 2558243108, 3481814286]),
        ("URGENT v1agra", TokenRules((1, 1), shapes=True), [3113415496, 3621294177, 3845437463, 3847444172]),
    ],
)
def test_hashes_are_pinned_for_saved_models(text, rules, keys):
    assert sorted(counted([text], rules)[0]) == keys


@pytest.mark.parametrize("n_buckets", [1, 7, 2**20, 2**31 - 1])
@pytest.mark.parametrize("alternate_sign", [False, True])
def test_buckets_add_up_their_keys(n_buckets, alternate_sign):
    texts = naive.random_texts(20)
    buckets = counted(texts, buckets=Buckets(n_buckets, alternate_sign))
    for row, found in zip(counted(texts), buckets, strict=True):
        expected = Counter()
        for key, count in row.items():
            expected[key * n_buckets >> 32] += -count if alternate_sign and key & 2 else count
        assert found == dict(expected)


def test_similar_words_collide_no_more_than_by_chance():
    [row] = counted([" ".join(map(str, range(100_000)))], TokenRules((1, 2)))
    assert 199_999 - len(row) < 25  # Random 31-bit keys would lose about 9.


def test_text_over_the_limit_is_refused():
    with pytest.raises(ValueError, match="67,108,866 bytes, and the limit is 67,108,864"):
        HashingVectorizer().transform(["é" * (2**25 + 1)])


@pytest.mark.parametrize("n_threads", [1, 2])
def test_stacked_blocks_equal_one_block(n_threads):
    parts = [["a b", ""], [""], ["c a a"]]
    blocks = [count_ngrams(part, WORDS) for part in parts]
    assert naive.row_dicts(stack(blocks, n_threads)) == counted([text for part in parts for text in part])
    assert blocks == []


def test_only_single_words_have_the_lowest_bit():
    [words], [everything] = (counted(["Tea for 2"], rules) for rules in (WORDS, TokenRules((1, 3), (1, 3, True), True)))
    assert {key for key in everything if key & 1} == set(words)
