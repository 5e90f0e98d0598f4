"""Time and peak memory of the linear classifiers, on TF-IDF rows."""

import numpy as np
import scipy.sparse

import fastml

from .corpus import USUAL_ROWS, corpus

MODELS = {"SGDClassifier": {"max_iter": 5, "tol": None}, "LinearSVC": {}, "LogisticRegression": {}}
CLASSES = (2, 20)


class Fit:
    params, param_names = (tuple(MODELS), CLASSES), ("model", "classes")
    rounds, repeat, number, warmup_time = 1, 3, 1, 0

    def setup_cache(self) -> None:
        """Write the rows and fill the compile cache in another process, so that neither counts towards a peak."""
        for n_classes in CLASSES:
            table = corpus(USUAL_ROWS, n_classes)
            rows = fastml.TextVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(table["text"])
            scipy.sparse.save_npz(f"{n_classes}.npz", rows, compressed=False)
            np.save(f"{n_classes}.npy", table["label"].to_numpy())
            for name in MODELS:
                self.setup(name, n_classes)

    def setup(self, name: str, n_classes: int) -> None:
        self.rows, self.labels = scipy.sparse.load_npz(f"{n_classes}.npz"), np.load(f"{n_classes}.npy")
        self.model = getattr(fastml, name)(**MODELS[name])
        self.model.fit(self.rows[:1000], self.labels[:1000])

    def time_fit(self, name: str, n_classes: int) -> None:
        self.model.fit(self.rows, self.labels)

    def peakmem_fit(self, name: str, n_classes: int) -> None:
        self.time_fit(name, n_classes)
