"""Rows like texts, with near-duplicates among them."""

import numpy as np
import scipy.sparse as sp


def with_near_duplicates(n_rows, share_changed, length=60, n_columns=50_000, seed=0):
    """The second half of the rows repeats the first, with up to some share of the words changed."""
    rng = np.random.default_rng(seed)
    words, others = (n_columns ** rng.random((2, n_rows // 2, length))).astype(int) - 1
    is_changed = rng.random(words.shape) < share_changed * rng.random((len(words), 1))
    columns = np.concatenate([words, np.where(is_changed, others, words)]).ravel()
    values = np.log(columns + 2, dtype=np.float32) * np.where(columns % 3, 1, -1).astype(np.float32)
    X = sp.csr_array((values, columns, np.arange(n_rows + 1) * length), (n_rows, n_columns))
    X.sum_duplicates()
    return X
