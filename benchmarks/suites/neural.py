"""Time and peak memory of the networks on TF-IDF rows: at one size, and at ten times that."""

import numpy as np
import scipy.sparse

import fastml

from .corpus import corpus

MODELS, ROWS = ("MLPClassifier", "MLPRegressor", "Autoencoder"), (2000, 20_000)


class TwoEpochs:
    params, param_names = (MODELS, ROWS), ("model", "rows")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self) -> None:
        """Write the rows and fill the compile cache in another process, so that neither counts towards a peak."""
        texts, labels = (corpus(max(ROWS))[name] for name in ("text", "label"))
        scipy.sparse.save_npz("words.npz", fastml.TextVectorizer(min_df=2).fit_transform(texts))
        np.save("classes.npy", np.unique(labels.to_numpy(), return_inverse=True)[1])
        for name in MODELS:
            self.setup(name, min(ROWS))

    def setup(self, name: str, n_rows: int) -> None:
        self.rows, self.codes = scipy.sparse.load_npz("words.npz")[:n_rows], np.load("classes.npy")[:n_rows]
        self.model = getattr(fastml, name)(max_iter=2, tol=None).fit(self.rows[:500], self.codes[:500])

    def time_fit(self, name: str, n_rows: int) -> None:
        self.model.fit(self.rows, self.codes)

    def peakmem_fit(self, name: str, n_rows: int) -> None:
        self.model.fit(self.rows, self.codes)
