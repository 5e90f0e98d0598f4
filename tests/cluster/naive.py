"""k-means in plain NumPy."""

import numpy as np


def gaps(table, centres):
    return ((table.astype(float)[:, None] - centres.astype(float)) ** 2).sum(axis=2)


def unit(table):
    lengths = np.linalg.norm(table, axis=1, keepdims=True)
    return table / np.where(lengths > 0, lengths, 1)


def means(table, weights, labels, centres, spherical):
    """The M step. A centre without rows stays."""
    shares = (labels == np.arange(len(centres))[:, None]) * weights
    totals = shares.sum(axis=1, keepdims=True)
    found = np.where(totals > 0, shares @ table / np.where(totals > 0, totals, 1), centres)
    return unit(found) if spherical else found
