"""`PCA` and `BayesianRidge` against scikit-learn's."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import BayesianRidge

import fastml
from benchmarks.compare.data import LARGE_SETS, Data, fashion_mnist, float32_rows
from benchmarks.compare.measure import timed, timed_fastml
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_most, timing_cells

_N_COMPONENTS = 100
_ARPACK_TOL = 0.1  # SciPy squares it, so this asks for each variance within 1%.
_N_TEXTS, _N_WORDS, _N_IMAGES = 2000, 4000, 20_000


def pca(data: Data) -> Table:
    table = Table(
        "PCA",
        f"Fitting {_N_COMPONENTS} components to float32 rows. For TF-IDF rows the peer is scikit-learn's `arpack`, its "
        f"only solver for sparse rows this wide, with `tol={_ARPACK_TOL}`, which asks for 1%. For images it is "
        "`covariance_eigh`. The last column is the largest relative difference in any component's explained variance.",
        ["Data", *TIMING_COLUMNS, "Largest difference"],
    )
    arpack = PCA(_N_COMPONENTS, svd_solver="arpack", tol=_ARPACK_TOL, random_state=0)
    cases = [(name, float32_rows(data, name)[0], arpack, 2) for name in LARGE_SETS]
    images = fashion_mnist()[0][:: data.every]
    cases.append(("Fashion-MNIST", images, PCA(_N_COMPONENTS, svd_solver="covariance_eigh"), 0))
    for name, X, peer_model, floor in cases:
        ours, peer = timed_fastml(fastml.PCA(_N_COMPONENTS), "fit", X), timed(peer_model.fit, X)
        gap = np.abs(ours[0].result.explained_variance_ / peer.result.explained_variance_ - 1).max()
        *times, speed_up = timing_cells(ours, peer.seconds, floor)
        speed_up = speed_up if floor else f"{peer.seconds / ours[0].seconds:.1f}x"  # Both spend their time in BLAS.
        table.add(name, *times, speed_up, at_most(gap, 0.01, "{:.2%}"))
    return table


def bayesian_ridge(data: Data) -> Table:
    table = Table(
        "BayesianRidge",
        "Fitting float64 rows: the middle pixel of images from the others, and the labels of texts from their most "
        "frequent features. scikit-learn needs a dense matrix, in which all features would not fit. The last column "
        "is the largest difference in a predictive mean or standard deviation, relative to that standard deviation.",
        ["Data", "Shape", *TIMING_COLUMNS, "Largest difference"],
    )
    images, middle = fashion_mnist()[0][: _N_IMAGES : data.every].astype(np.float64), 28 * 14 + 14
    pixels = np.delete(images, middle, axis=1)
    (train, _), (rows, _) = data.splits("imdb"), float32_rows(data, "imdb")
    some = np.random.default_rng(0).permutation(rows.shape[0])[:_N_TEXTS]
    words = rows[some][:, np.argsort(-rows.getnnz(axis=0))[:_N_WORDS]].astype(np.float64)
    is_first_class = train.labels[some] == train.labels[0]
    cases = ("Fashion-MNIST", pixels, pixels, images[:, middle]), ("imdb", words, words.toarray(), 1.0 * is_first_class)
    settings = {"alpha_2": 1e-6, "lambda_2": 1e-6, "lambda_init": 1, "tol": 1e-3}  # So that both take the same steps.
    for name, X, dense, y in cases:
        ours, peer = timed_fastml(fastml.BayesianRidge(**settings), "fit", X, y), timed(BayesianRidge().fit, dense, y)
        answers, expected = (np.array(run.result.predict(dense[:500], return_std=True)) for run in (ours[0], peer))
        gap = at_most((np.abs(answers - expected) / expected[1]).max(), 1e-4, "{:.0e}")
        table.add(name, "{:,} x {:,}".format(*X.shape), *timing_cells(ours, peer.seconds, 2), gap)
    return table
