"""k-means in plain NumPy."""

import numpy as np


def sq_dists(table, centers):
    return ((table.astype(float)[:, None] - centers.astype(float)) ** 2).sum(axis=2)


def unit(table):
    norms = np.linalg.norm(table, axis=1, keepdims=True)
    return table / np.where(norms > 0, norms, 1)


def means(table, weights, labels, centers, spherical):
    """The M step. A centre without rows stays."""
    shares = (labels == np.arange(len(centers))[:, None]) * weights
    totals = shares.sum(axis=1, keepdims=True)
    found = np.where(totals > 0, shares @ table / np.where(totals > 0, totals, 1), centers)
    return unit(found) if spherical else found
