"""Time and peak memory of trees and ensembles, on TF-IDF rows and on a table: at one size, and at ten times that."""

import numpy as np

import fastml

from .corpus import corpus

MODELS = {
    "DecisionTreeClassifier": {"max_depth": 20},
    "RandomForestClassifier": {"n_estimators": 10},
    "DecisionTreeRegressor": {"max_depth": 20},
    "RandomForestRegressor": {"n_estimators": 10, "max_features": "sqrt"},
    "BaggingClassifier": {"n_estimators": 4, "max_samples": 0.2},
    "BaggingRegressor": {"n_estimators": 4, "max_samples": 0.2},
    "OneRClassifier": {},
    "AdaBoostClassifier": {"n_estimators": 20},
    "GradientBoostingClassifier": {"n_estimators": 10},
}
ROWS, COLUMNS = (5000, 50_000), 30


class FitAndPredict:
    params, param_names = (tuple(MODELS), ("texts", "table"), ROWS), ("model", "data", "rows")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self) -> None:
        """Fill the compile cache in another process, so that it counts towards no peak."""
        for name in MODELS:
            for data in self.params[1]:
                self.setup(name, data, min(ROWS))

    def setup(self, name: str, data: str, n_rows: int) -> None:
        if data == "texts":
            table = corpus(n_rows)
            self.X = fastml.TextVectorizer(min_df=2).fit_transform(table["text"])
            self.y = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
        else:
            self.X = np.random.default_rng(0).standard_normal((n_rows, COLUMNS), np.float32)
            self.y = self.X[:, :5].prod(axis=1) + self.X[:, 5] > 0
        self.model = getattr(fastml, name)(**MODELS[name])
        self.model.fit(self.X[:500], self.y[:500]).predict(self.X[:1])

    def time_fit_and_predict(self, name: str, data: str, n_rows: int) -> None:
        self.model.fit(self.X, self.y).predict(self.X)

    def peakmem_fit_and_predict(self, name: str, data: str, n_rows: int) -> None:
        self.model.fit(self.X, self.y).predict(self.X)
