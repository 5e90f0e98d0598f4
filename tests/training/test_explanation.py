import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastml import TextClassifier

PIECES = [
    "Fine",
    "dull",
    "v1",
    "5-0",
    "-86",
    "!",
    "'",
    " ",
    " ",
    "\n",
    "好",
    "看",
    "😍",
    "crème",
    "e\u0301",
    "\u0301",
    "½",
    "\u200d",
    "किताब",
]


@pytest.fixture(
    scope="module",
    params=[{"char_ngrams": False}, {"ngram_range": (2, 3)}, {"char_ngrams": True, "word_shapes": True}],
    ids=str,
)
def model(request):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(PIECES, 8)) for _ in range(2000)]
    return TextClassifier(**request.param).fit(texts, rng.integers(0, 3, 2000))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(0, 2))
def test_the_texts_own_words_add_up_to_the_margin_of_the_label(model, text, label):
    [margins] = np.diff(model.model_.scores(["", text]), axis=0)
    explanation = model.explain(text, label)
    shares = [share for _, share in explanation]
    assert sum(shares) == pytest.approx(margins[label] - np.delete(margins, label).mean(), abs=1e-5)
    assert shares == sorted(shares, reverse=True)
    assert all(word in text for word, _ in explanation)


def test_words_keep_their_spelling_and_their_side():
    model = TextClassifier(char_ngrams=False).fit(
        ["crème is great", "soup is awful", "किताब अच्छी है"], ["good", "bad", "good"]
    )
    text = "CRE\u0300ME, Great great great... but awful किताब zzz"
    explanation = dict(model.explain(text))
    assert list(explanation)[0::3] == ["Great", "awful"]
    assert explanation.keys() == {"Great", "CRE\u0300ME", "किताब", "awful"}
    assert explanation["Great"] > 0 > explanation["awful"]
    assert dict(model.explain(text, "bad")) == {word: -share for word, share in explanation.items()}


def test_a_pair_is_shared_by_its_words():
    model = TextClassifier(ngram_range=(2, 2), char_ngrams=False).fit(["not good", "not bad"], ["bad", "good"])
    explanation = dict(model.explain("really not bad"))
    assert explanation == {"not": explanation["bad"], "bad": pytest.approx(explanation["not"])}


@pytest.mark.parametrize(
    ("arguments", "message"), [((["a"],), "one text"), (("a", "z"), "no label 'z'"), (("a " * 500_001,), "up to")]
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(["a", "b"], ["x", "y"]).explain(*arguments)
