"""Every learner of `fastml train --learner`, on the same texts."""

import numpy as np

from benchmarks.compare.data import Data
from benchmarks.compare.measure import timed_once
from benchmarks.compare.report import Table, duration
from fastml.cli.learners import LEARNERS, text_classifier
from fastml.cli.output import file_size

_SETS = {"sms": 1, "imdb": 3, "20news": 2}  # With the step between the training rows that are used.
_BINS = 10


def on_texts(data: Data) -> Table:
    table = Table(
        "Learners for texts",
        "One fit of each, from texts and with calibration, on all of sms' training texts, a third of imdb's and half "
        "of 20news'. A cell has the accuracy on all test texts, the calibration error in brackets, the time to fit, "
        "and the size of the model file.",
        ["Learner", *_SETS],
    )
    for learner in LEARNERS:
        cells = []
        for name, step in _SETS.items():
            (train, test), model = data.splits(name), text_classifier(learner, seed=0)
            model.fit(train.texts[:: 20 * step], train.labels[:: 20 * step])  # This compiles.
            seconds = timed_once(model.fit, train.texts[::step], train.labels[::step]).seconds
            model.save(path := data.scratch / "learner.model")
            labels, sureness = (column[:, 0] for column in model.predict_top(test.texts, 1))
            is_right = labels == test.labels
            gaps = np.bincount(np.minimum(sureness * _BINS, _BINS - 1).astype(int), is_right - sureness)
            scores = f"{is_right.mean():.3f} ({np.abs(gaps).sum() / len(labels):.3f})"
            cells.append(f"{scores}, {duration(seconds)}, {file_size(path.stat().st_size)}")
        table.add(f"`{learner}`", *cells)
    return table
