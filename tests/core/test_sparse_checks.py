"""A broken sparse matrix is refused before SciPy converts or indexes it, which could crash the process."""

import io

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.dummy import DummyClassifier

import fastml
from fastml.core.dask_collections import _hstack
from fastml.core.sparse_checks import checked_csr

FAR, Y = 2**30, np.arange(12) % 2
DAMAGE = {
    "coo row": lambda X: X.row.fill(FAR),
    "coo negative row": lambda X: X.row.fill(-FAR),
    "coo column": lambda X: X.col.fill(FAR),
    "coo lengths": lambda X: setattr(X, "data", X.data[:1]),
    "csr index": lambda X: X.indices.fill(FAR),
    "csr indptr that ends at 0": lambda X: X.indptr.put([1, -1], [FAR, 0]),
    "csc index": lambda X: X.indices.fill(-FAR),
    "csc indptr that ends at 0": lambda X: X.indptr.put([1, -1], [FAR, 0]),
    "bsr index": lambda X: X.indices.fill(FAR),
    "dia lengths": lambda X: setattr(X, "offsets", np.arange(5)),
    "lil index": lambda X: X.rows[0].__setitem__(0, FAR),
    "lil huge index": lambda X: X.rows[0].__setitem__(0, 2**70),
    "lil lengths": lambda X: X.data[0].extend([1.0] * 1000),
    "dok index": lambda X: X.setdefault((FAR, 0), 1.0),
}
CALLS = {
    "fit": lambda X: fastml.Ridge().fit(X, Y),
    "split": fastml.train_test_split,
    "split a dict": lambda X: fastml.train_test_split({"words": X}),
    "stratify": lambda X: fastml.train_test_split(Y, stratify=X),
    "cross-validate X": lambda X: fastml.cross_validate(DummyClassifier(), X, Y),
    "cross-validate y": lambda X: fastml.cross_validate(fastml.MLPClassifier(), np.eye(12), X),
    "kernel values": lambda X: fastml.SVC(kernel=lambda left, right: X).fit(np.eye(12), Y),
    "save": lambda X: fastml.KMeans(2).fit(np.eye(12)).set_params(init=X).save(io.BytesIO()),
    "Dask blocks": lambda X: _hstack([X, X]),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_broken_matrix_is_refused(damage, call):
    X = sp.csr_array(np.eye(12)).asformat(damage.split()[0])
    DAMAGE[damage](X)
    with pytest.raises(ValueError, match=r"sparse matrix|index|length|diagonals|only 0 and 1"):
        CALLS[call](X)


def test_a_vector_is_checked_too():
    vector = sp.coo_array(np.arange(4.0))
    assert checked_csr(vector).toarray().tolist() == [0, 1, 2, 3]
    vector.coords[0].fill(FAR)
    with pytest.raises(ValueError, match="index"):
        checked_csr(vector)
