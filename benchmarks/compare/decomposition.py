"""`PCA` and `BayesianRidge` beside scikit-learn's."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import BayesianRidge

import fastml
from benchmarks.compare.data import LARGE_SETS, Data, fashion_mnist, float32_rows
from benchmarks.compare.measure import timed, timed_fastml
from benchmarks.compare.report import RACE_COLUMNS, Table, at_most, race

_N_COMPONENTS = 100
_ARPACK_TOL = 0.1  # SciPy squares it, so this asks for each variance within 1%.
_N_TEXTS, _N_WORDS, _N_IMAGES = 2000, 4000, 20_000


def pca(data: Data) -> Table:
    table = Table(
        "PCA",
        f"Fitting {_N_COMPONENTS} components to float32 rows. For TF-IDF rows the peer is scikit-learn's `arpack`, its "
        f"only solver for sparse rows this wide, with `tol={_ARPACK_TOL}`, which asks for 1%. For images "
        "it is `covariance_eigh`. The last column is the largest gap between the two in any component's variance.",
        ["Data", *RACE_COLUMNS, "Gap"],
    )
    arpack = PCA(_N_COMPONENTS, svd_solver="arpack", tol=_ARPACK_TOL, random_state=0)
    cases = [(name, float32_rows(data, name)[0], arpack, 2) for name in LARGE_SETS]
    images = fashion_mnist()[0][:: data.every]
    cases.append(("Fashion-MNIST", images, PCA(_N_COMPONENTS, svd_solver="covariance_eigh"), 0))
    for name, X, peer_model, floor in cases:
        ours, peer = timed_fastml(fastml.PCA(_N_COMPONENTS), "fit", X), timed(peer_model.fit, X)
        gap = np.abs(ours[0].result.explained_variance_ / peer.result.explained_variance_ - 1).max()
        *times, speed_up = race(ours, peer.seconds, floor)
        speed_up = speed_up if floor else f"{peer.seconds / ours[0].seconds:.1f}x"  # Both spend their time in BLAS.
        table.add(name, *times, speed_up, at_most(gap, 0.01, "{:.2%}"))
    return table


def bayesian_ridge(data: Data) -> Table:
    table = Table(
        "BayesianRidge",
        "Fitting float64 rows: the middle pixel of images from the others, and the labels of texts from their "
        "commonest features. scikit-learn gets those as a dense table, and all columns would not fit. "
        "The last column is the largest gap in a predicted mean or spread, as a share of the spread.",
        ["Data", "Shape", *RACE_COLUMNS, "Gap"],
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
        table.add(name, "{:,} x {:,}".format(*X.shape), *race(ours, peer.seconds, 2), gap)
    return table
