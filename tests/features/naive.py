"""The token rules in plain Python, on strings in place of hashes."""

import itertools
import re
import unicodedata
from collections import Counter

import numpy as np

from fastml.features.counting import Counts

# The package recognises these by code point ranges. Using their names is an independent check.
WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
MARKS = ("HANGUL JUNGSEONG", "HANGUL JONGSEONG")


def characters(text, lowercase):
    """Each character together with its marks, in any order. All white space is " "."""
    text = unicodedata.normalize("NFKD", text)
    found = []
    for character in unicodedata.normalize("NFKD", text.casefold()) if lowercase else text:
        category, name = unicodedata.category(character), unicodedata.name(character, "")
        if character.isspace() or category == "Cc" or name == "ZERO WIDTH SPACE":
            found.append(" ")
        elif category == "Cf" or name.startswith("VARIATION SELECTOR"):
            continue
        elif (category[0] == "M" or name.startswith(MARKS)) and found and found[-1] != " ":
            found[-1] = found[-1][0] + "".join(sorted(found[-1][1:] + character))
        else:
            found.append(character)
    return found


def joins(character):
    kind, name = unicodedata.category(character[0]), unicodedata.name(character[0], "")
    return kind[0] == "M" or kind == "Nd" or (kind[0] in "LN" and not name.startswith(WITHOUT_SPACES))


def tokens(text, lowercase=True):
    runs = itertools.groupby(characters(text, lowercase), joins)
    return [token for is_word, run in runs for token in (["".join(run)] if is_word else run) if token != " "]


def windows(units, low, high):
    return [tuple(units[t : t + n]) for n in range(low, high + 1) for t in range(len(units) - n + 1)]


def character_ngrams(text, low, high, within_words, lowercase):
    runs = [(is_space, list(run)) for is_space, run in itertools.groupby(characters(text, lowercase), " ".__eq__)]
    if not within_words:
        return windows([unit for is_space, run in runs for unit in ([" "] if is_space else run)], low, high)
    words = [(" ", *run, " ") for is_space, run in runs if not is_space]
    return [ngram for word in words for ngram in windows(word, low, high) or [word]]


def shapes(text, lowercase):
    def kind(character):
        return (
            " " if not joins(character) else "X" if character[0].isupper() else "d" if character[0].isdecimal() else "x"
        )

    text = unicodedata.normalize("NFKD", text)
    if lowercase:  # Folding turns ß into two letters.
        text = "".join(letter.casefold().upper() if letter.isupper() else letter.casefold() for letter in text)
    pattern = re.sub(r"(.)\1+", r"\1\1", "".join(map(kind, characters(text, lowercase=False))))
    return [shape for shape in pattern.split() if shape.strip("x")]


def features(text, rules):
    """All that `TokenRules` asks for, with repeats."""
    families = {
        "words": rules.words and windows(tokens(text, rules.lowercase), *rules.words),
        "characters": rules.characters and character_ngrams(text, *rules.characters, rules.lowercase),
        "shapes": rules.shapes and shapes(text, rules.lowercase),
    }
    return [repr((family, feature)) for family, found in families.items() for feature in found or ()]


def row_dicts(block):
    """Each row of some `Counts` as {index: value}."""
    entries = list(zip(block.indices.tolist(), block.data.tolist(), strict=True))
    rows = [dict(entries[start:stop]) for start, stop in itertools.pairwise(block.indptr.tolist())]
    assert sum(map(len, rows)) == len(entries), "a row holds an index twice"
    return rows


def block_of(rows):
    """The reverse of `row_dicts`."""
    indices, data = [key for row in rows for key in row], [count for row in rows for count in row.values()]
    indptr = np.cumsum([0, *map(len, rows)]).astype(np.uint64)
    return Counts(indptr, np.array(indices, np.uint32), np.array(data, np.float32))


def nameless_columns(rows):
    """The columns of some {feature: count} rows. Two results are equal if the features were only renamed."""
    columns = {}
    for i, row in enumerate(rows):
        for feature, count in row.items():
            columns.setdefault(feature, []).append((i, count))
    return Counter(map(tuple, columns.values()))


def random_texts(n_texts, n_words=30, seed=0):
    """Words with a long tail of rare ones."""
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{rank}" for rank in rng.zipf(1.4, rng.integers(n_words))) for _ in range(n_texts)]
