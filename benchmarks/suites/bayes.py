"""Time and peak memory of naive Bayes and the baselines, at the usual size and at ten times that."""

import pyarrow.compute as pc

import fastml

from .corpus import USUAL_ROWS, corpus

ON_CATEGORIES = ("CategoricalNB", "MajorityClassifier", "RoteClassifier")


class FitAndPredict:
    params, param_names = (("MultinomialNB", "GaussianNB", *ON_CATEGORIES), (1, 10)), ("model", "scale")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 300

    def setup(self, name: str, scale: int) -> None:
        table = corpus(USUAL_ROWS * scale, 20)
        if name in ON_CATEGORIES:
            self.X = {f"digits {k}": pc.utf8_slice_codeunits(table["text"], k, k + 3) for k in range(8)}
        else:
            self.X = fastml.TextVectorizer(min_df=2).fit_transform(table["text"])
        self.labels, self.model = table["label"].to_numpy(), getattr(fastml, name)()
        self.time_fit_and_predict(name, scale)

    def time_fit_and_predict(self, name: str, scale: int) -> None:
        self.model.fit(self.X, self.labels).predict_proba(self.X)

    def peakmem_fit_and_predict(self, name: str, scale: int) -> None:
        self.time_fit_and_predict(name, scale)
