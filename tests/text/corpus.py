"""Seeded texts of made-up words, in which each class prefers some words."""

import numpy as np


def corpus(n_texts, n_classes=2, *, length=20, signal=0.3, shares=None, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.choice(n_classes, n_texts, p=shares)
    words = rng.zipf(1.3, (n_texts, length)) % 5000
    topical = 5000 + 40 * codes[:, None] + rng.integers(0, 60, words.shape)  # Neighbouring classes share some.
    words = np.where(rng.random(words.shape) < signal, topical, words)
    words = np.where(rng.random(words.shape) < 0.1, 5000 + rng.integers(0, 40 * n_classes + 20, words.shape), words)
    return [" ".join(f"w{word}" for word in row) for row in words.tolist()], [f"class {code}" for code in codes]
