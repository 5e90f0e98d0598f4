"""Time and peak memory of neighbour and kernel methods on TF-IDF rows: at one size, and at ten times that."""

import numpy as np
import scipy.sparse

import fastml

from .corpus import corpus

MODELS = {
    "NearestNeighbors": {"metric": "cosine"},
    "KNeighborsClassifier": {},
    "KNeighborsRegressor": {},
    "KMeans": {"n_clusters": 20, "max_iter": 20},
    "PCA": {"n_components": 50},
    "BayesianRidge": {},
    "SVC": {},
    "KernelSGDClassifier": {"max_iter": 5, "tol": None},
    "KernelSGDRegressor": {"max_iter": 5, "tol": None},
    "KernelMatchingPursuitClassifier": {"n_nonzero_coefs": 50},
    "KernelMatchingPursuitRegressor": {"n_nonzero_coefs": 50},
    "RBFNetworkClassifier": {"n_centers": 20},
    "RBFNetworkRegressor": {"n_centers": 20},
    "MinimaxProbabilityMachine": {},
}
ROWS, QUERIES, COLUMNS = (2000, 20_000), 1000, 2000


class FitAndAnswer:
    params, param_names = (tuple(MODELS), ROWS), ("model", "rows")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self) -> None:
        """Write the rows and fill the compile cache in another process, so that neither counts towards a peak."""
        table = corpus(max(ROWS))
        scipy.sparse.save_npz("rows.npz", fastml.TextVectorizer(min_df=2).fit_transform(table["text"]))
        np.save("codes.npy", np.unique(table["label"].to_numpy(), return_inverse=True)[1])
        for name in MODELS:
            self.setup(name, min(ROWS))

    def setup(self, name: str, n_rows: int) -> None:
        rows, codes = scipy.sparse.load_npz("rows.npz"), np.load("codes.npy")
        rows = rows[:, :COLUMNS] if name == "BayesianRidge" else rows  # It needs few rows or few columns.
        self.model = getattr(fastml, name)(**MODELS[name])
        self._run(rows[:1500], codes[:1500])
        self.rows, self.codes = rows[:n_rows], codes[:n_rows]

    def time_fit_and_answer(self, name: str, n_rows: int) -> None:
        self._run(self.rows, self.codes)

    def peakmem_fit_and_answer(self, name: str, n_rows: int) -> None:
        self._run(self.rows, self.codes)

    def _run(self, rows: scipy.sparse.csr_matrix, codes: np.ndarray) -> None:
        answer = next(name for name in ("predict", "transform", "kneighbors") if hasattr(self.model, name))
        getattr(self.model.fit(rows, codes), answer)(rows[:QUERIES])
