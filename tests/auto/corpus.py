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


def tagged(n_texts, n_labels, *, seed=0, fewest=1):
    """Texts with up to three labels, of which the first are the commonest. Each leaves two words."""
    rng, shares = np.random.default_rng(seed), 1 / np.arange(1, n_labels + 1)
    texts, labels = [], []
    for row in rng.choice(n_labels, (n_texts, 3), p=shares / shares.sum()).tolist():
        own = sorted(set(row[: rng.integers(fewest, 4)]))
        words = [f"t{label}x{rng.integers(3)}" for label in own * 2 if rng.random() < 0.7]
        texts.append(" ".join(rng.permutation(words + [f"w{word}" for word in rng.zipf(1.3, 6) % 2000])))
        labels.append([f"tag {label}" for label in own])
    return texts, labels


def rated(n_texts, *, seed=0):
    """Texts whose number is the sum of their words' worth, and some noise."""
    rng, worth = np.random.default_rng(seed), np.random.default_rng(0).normal(size=300)
    words = rng.integers(0, 300, (n_texts, 12))
    return [" ".join(f"w{word}" for word in row) for row in words], worth[words].sum(axis=1) + rng.normal(size=n_texts)
