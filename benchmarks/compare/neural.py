"""`MLPClassifier` against scikit-learn's, for the same number of epochs."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neural_network import MLPClassifier

import fastml
from benchmarks.compare.data import TF_IDF, Data, fashion_labels, fashion_mnist
from benchmarks.compare.measure import THREADS, timed_once
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_least, timing_cells


def mlp(data: Data) -> Table:
    table = Table(
        "MLPClassifier",
        "100 hidden units on float32 rows, with each library's defaults: ReLU, Adam and batches of 200. 20news is "
        "TF-IDF of single words, and Fashion-MNIST's pixels run from 0 to 1. The peer is scikit-learn's "
        "`MLPClassifier`, with the same threads and epochs. One seed's accuracy is too noisy to compare, so it is the "
        "mean of several, and a time is the best of them.",
        ["Data", "Epochs", "Seeds", *TIMING_COLUMNS, "Accuracy", "Peer's"],
    )
    train, test = data.splits("20news")
    vectorizer = TfidfVectorizer(**TF_IDF | {"ngram_range": (1, 1)}, dtype=np.float32)
    words = vectorizer.fit_transform(train.texts), vectorizer.transform(test.texts)
    table.add("20news", *_cells(words, (train.labels, test.labels), n_epochs=5, n_seeds=3, floor=10))
    images, labels = ([part[:: data.every] for part in parts] for parts in (fashion_mnist(), fashion_labels()))
    table.add("Fashion-MNIST", *_cells([part / 255 for part in images], labels, n_epochs=10, n_seeds=5, floor=1.3))
    return table


def _cells(rows: Any, labels: Any, n_epochs: int, n_seeds: int, floor: float) -> list[object]:
    (X, X_test), (y, y_test) = rows, labels
    fastml.MLPClassifier(max_iter=1, tol=None).fit(X, y)  # Compiles the kernels.
    ours, peers = [], []
    for seed in range(n_seeds):
        model = fastml.MLPClassifier(max_iter=n_epochs, tol=None, random_state=seed, n_jobs=THREADS)
        ours.append(timed_once(model.fit, X, y))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            peers.append(timed_once(MLPClassifier(max_iter=n_epochs, random_state=seed).fit, X, y))
    alone = timed_once(fastml.MLPClassifier(max_iter=n_epochs, tol=None, n_jobs=1).fit, X, y)
    fastest, peer = (min(runs, key=lambda run: run.seconds) for runs in (ours, peers))
    accuracy, theirs = (np.mean([run.result.score(X_test, y_test) for run in runs]) for runs in (ours, peers))
    cells = timing_cells((fastest, alone), peer.seconds, floor)
    return [n_epochs, n_seeds, *cells, at_least(accuracy, theirs - 0.005, "{:.4f}"), f"{theirs:.4f}"]
