"""Seeded non-linear problems."""

import numpy as np

XOR = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 1, 1, 0])


def rings(n_rows=300, n_classes=2, noise=0.25, seed=0):
    rng = np.random.default_rng(seed)
    y, angles = rng.integers(n_classes, size=n_rows), rng.uniform(0, 2 * np.pi, n_rows)
    return (1 + y[:, None]) * np.c_[np.cos(angles), np.sin(angles)] + noise * rng.normal(size=(n_rows, 2)), y


def wave(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, 10 + np.sin(2 * X[:, 0]) * X[:, 1] + 0.05 * rng.normal(size=n_rows)
