"""Time and peak memory of the models of sequences: at one size, and at ten times that."""

import numpy as np

import fastml

from .corpus import corpus

MODELS = {
    "counting": ("HiddenMarkovModel", {}),
    "soft EM": ("HiddenMarkovModel", {"n_states": 17, "max_iter": 5, "tol": None}),
    "hard EM": ("HiddenMarkovModel", {"n_states": 17, "max_iter": 5, "tol": None, "em": "hard"}),
    "perceptron": ("StructuredPerceptron", {"max_iter": 5}),
    "Brown": ("BrownClustering", {"min_count": 2}),
}
TEXTS = 500, 5000


class FitAndPredict:
    params, param_names = (tuple(MODELS), TEXTS), ("model", "texts")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup_cache(self) -> None:
        """Fill the compile cache in another process, so that it does not count towards a peak."""
        for name in MODELS:
            self.setup(name, min(TEXTS))

    def setup(self, name: str, n_texts: int) -> None:
        kind, params = MODELS[name]
        self.model = getattr(fastml, kind)(**params)
        self.words = [text.split() for text in corpus(n_texts)["text"].to_pylist()]
        numbers = (np.array(words, np.int64) for words in self.words)
        self.tags = (
            [(own + np.roll(own, 1) % 2) % 17 for own in numbers] if name in ("counting", "perceptron") else None
        )
        self._run(5)

    def time_fit_and_predict(self, name: str, n_texts: int) -> None:
        self._run(n_texts)

    def peakmem_fit_and_predict(self, name: str, n_texts: int) -> None:
        self._run(n_texts)

    def _run(self, n_texts: int) -> None:
        self.model.fit(self.words[:n_texts], self.tags and self.tags[:n_texts]).predict(self.words[:n_texts])
