"""Naive Bayes against scikit-learn's, and what unlabelled texts add."""

from typing import Any

import numpy as np
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import fastml
from benchmarks.compare.data import LARGE_SETS, Data
from benchmarks.compare.measure import timed
from benchmarks.compare.report import Table, at_most, duration, speed_up
from benchmarks.compare.tables import adult


def fit_and_predict(data: Data) -> Table:
    table = Table(
        "Naive Bayes",
        "`fit` and then `predict_proba` on the test rows. The peer is scikit-learn. `MultinomialNB` gets the counts "
        "of 20news' words and word pairs that occur in two posts or more. `CategoricalNB` gets Adult's eight "
        "categorical columns as a pandas frame, which scikit-learn's passes through an `OrdinalEncoder`.",
        ["Model", "fastml", "Peer", "Speed-up", "Accuracy", "Largest difference in probability"],
    )
    train, test = data.splits("20news")
    counter = CountVectorizer(ngram_range=(1, 2), min_df=2, dtype=np.float64)
    posts = counter.fit_transform(train.texts), train.labels, counter.transform(test.texts), test.labels
    people = [part for rows in adult(data) for part in (rows.X.select_dtypes(exclude="number"), rows.y)]
    for ours, theirs, (*work, truth) in (
        (fastml.MultinomialNB(), naive_bayes.MultinomialNB(), posts),
        (fastml.CategoricalNB(), make_pipeline(OrdinalEncoder(), naive_bayes.CategoricalNB()), people),
    ):
        _probabilities(ours, *work)
        own, peer = timed(_probabilities, ours, *work), timed(_probabilities, theirs, *work)
        table.add(
            f"`{type(ours).__name__}`",
            *map(duration, (own.seconds, peer.seconds)),
            speed_up(own.seconds, peer.seconds, 5),
            f"{np.mean(ours.classes_[own.result.argmax(axis=1)] == truth):.4f}",
            at_most(np.abs(own.result - peer.result).max(), 1e-6, "{:.0e}"),
        )
    return table


def _probabilities(model: Any, X: Any, y: np.ndarray, test: Any) -> np.ndarray:
    return model.fit(X, y).predict_proba(test)


def unlabelled_texts(data: Data) -> Table:
    table = Table(
        "Naive Bayes with unlabelled texts",
        "Test accuracy of `MultinomialNB(alpha=0.01)` on `TextVectorizer(min_df=2)` rows, when only some training "
        "texts keep their labels and EM gets the rest. Each is the mean of three draws.",
        ["Data", "Labels", "Labelled texts alone", "Hard EM", "Soft EM"],
    )
    for name in LARGE_SETS:
        train, test = data.splits(name)
        vectorizer = fastml.TextVectorizer(min_df=2)
        X, test_rows = vectorizer.fit_transform(train.texts), vectorizer.transform(test.texts)
        for n_labels in 200, 1000:
            scores = np.zeros((3, 3))
            for seed, variant in np.ndindex(scores.shape):
                known, others = np.split(np.random.default_rng(seed).permutation(X.shape[0]), [n_labels // data.every])
                model = fastml.MultinomialNB(alpha=0.01, em="hard" if variant == 1 else "soft")
                model.fit(X[known], train.labels[known], unlabelled=X[others] if variant else None)
                scores[seed, variant] = model.score(test_rows, test.labels)
            table.add(name, f"{n_labels:,}", *(f"{score:.3f}" for score in scores.mean(axis=0)))
    return table
