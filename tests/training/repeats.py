"""Seeded corpora in which texts recur, exactly or nearly, and the measures that a model of them is held to."""

from dataclasses import dataclass

import numpy as np

from fastml.evaluation import metrics
from tests.auto.corpus import corpus


def names(rng, n_names):
    return ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (n_names, 8))]


def payments(n_names, n_rows, seed=0, suffix=lambda rng: ""):
    """Training rows, more rows of the same names, and rows of new names. Each name has one label, 70:30."""
    rng = np.random.default_rng(seed)
    merchants, labels = names(rng, 2 * n_names), rng.random(2 * n_names) < 0.7

    def draw(size, first=0):
        drawn = first + rng.integers(n_names, size=size)
        return [f"card payment {merchants[at]}{suffix(rng)}" for at in drawn], labels[drawn]

    return draw(n_rows), draw(4000), draw(4000, n_names)


def authored(n_authors, seed=0):
    """Each author has a label and some pet words, and no two texts are alike."""
    rng = np.random.default_rng(seed)
    authors, labels = rng.integers(n_authors, size=3000), rng.integers(2, size=n_authors)
    words = corpus(3000, signal=0, seed=seed)[0]
    texts = [f"a{seed}x{author}x{rng.integers(2)} {text}" for author, text in zip(authors, words, strict=True)]
    return texts, labels[authors], [f"author {author}" for author in authors]


def _with_typo(words, rng):
    at = rng.integers(len(words))
    return [*words[:at], *names(rng, 1), *words[at + 1 :]]


EDITS = {
    "copy": lambda words, rng: words,
    "quote": lambda words, rng: ["Re: >"] * rng.integers(3) + words,
    "ticket": lambda words, rng: [*words, f"ticket {rng.integers(1000, 9999)}"],
    "typo": _with_typo,
    "reply": lambda words, rng: [*(f"w{word}" for word in rng.zipf(1.3, 6) % 5000), ">", *words],
    "signature": lambda words, rng: (
        words + [f"team{team}x{at}" for team in rng.integers(4, size=1) for at in range(20)]
    ),
}


@dataclass
class Source:
    """Texts of made-up words. A text has a label of its own, and each of its rows may be edited and mislabelled."""

    n_texts: int
    shares: tuple[float, ...]
    edit: str = "copy"
    n_copies: float = 3  # On average.
    skew: float = 0  # The Zipf exponent of the texts' frequencies.
    signal: float = 0.15  # The share of a text's words that point to its label.
    noise: float = 0  # The share of rows whose label is drawn anew.
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.texts, frequencies = self._texts(self.n_texts), np.arange(1, self.n_texts + 1) ** -float(self.skew)
        self.frequencies = frequencies / frequencies.sum()

    def training(self):
        self.drawn = self.rng.choice(self.n_texts, int(self.n_copies * self.n_texts), p=self.frequencies)
        return self._rows([self.texts[at] for at in self.drawn])

    def as_they_come(self, n_rows):
        """More rows, and whether training has their text."""
        drawn = self.rng.choice(self.n_texts, n_rows, p=self.frequencies)
        return *self._rows([self.texts[at] for at in drawn]), np.isin(drawn, self.drawn)

    def new(self, n_rows):
        return self._rows(self._texts(n_rows))

    def _texts(self, n_texts):
        rng, codes = self.rng, self.rng.choice(len(self.shares), n_texts, p=self.shares)
        common, rare = rng.zipf(1.3, (n_texts, 16)) % 5000, rng.integers(5000, size=(n_texts, 16))
        words = np.where(rng.random(common.shape) < 0.3, rare, common)
        topical = 5000 + 30 * codes[:, None] + rng.integers(0, 45, words.shape)
        words = np.where(rng.random(words.shape) < self.signal, topical, words)
        return [([f"w{word}" for word in row], code) for row, code in zip(words.tolist(), codes, strict=True)]

    def _rows(self, texts):
        rng, codes = self.rng, np.array([code for _, code in texts])
        redrawn = rng.choice(len(self.shares), len(codes), p=self.shares)
        labels = np.where(rng.random(len(codes)) < self.noise, redrawn, codes)
        return [" ".join(EDITS[self.edit](words, rng)) for words, _ in texts], labels


def calibration_error(model, texts, labels):
    probabilities = model.predict_proba(texts)
    confidences, is_right = probabilities.max(axis=1), model.classes_[probabilities.argmax(axis=1)] == labels
    return metrics.calibration_error(is_right, confidences)


def agrees(scores, accuracy, n_rows):
    """Within .03, or three standard errors, since the tests make dozens of such comparisons."""
    error = np.sqrt(accuracy * (1 - accuracy) * (1 / scores.examples + 1 / n_rows))
    return abs(scores.accuracy - accuracy) <= max(0.03, 3 * error)
