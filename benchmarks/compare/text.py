"""The text models against scikit-learn's, on lists of strings."""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.svm import LinearSVC

import fastml
from benchmarks.compare.data import LARGE_SETS, TF_IDF, Data, long_and_short_texts, scikit_learn_rows
from benchmarks.compare.measure import THREADS, timed, timed_fastml, timed_once
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_least, at_most, duration, timing_cells
from fastml.evaluation.metrics import calibration_error

_ACCURACY_FLOORS = {"imdb": 0.915, "20news": 0.870, "sms": 0.988, "languages": 0.995}
_N_RUNS = 10


def accuracy(data: Data) -> Table:
    table = Table(
        "Accuracy",
        "`TextClassifier()` with its defaults, on each set's test file. Calibration error is the expected calibration "
        "error (ECE) of the top label, in ten bins.",
        ["Data", "Accuracy", "Calibration error"],
    )
    for name, floor in _ACCURACY_FLOORS.items():
        train, test = data.splits(name)
        model = fastml.TextClassifier().fit(*train)
        predicted, confidence = model.predict(test.texts), model.predict_proba(test.texts).max(axis=1)
        error = calibration_error(predicted == test.labels, confidence)
        table.add(name, at_least(test.accuracy(predicted), floor, "{:.4f}"), at_most(error, 0.06, "{:.3f}"))
    return table


def classifier(data: Data) -> Table:
    table = Table(
        "TextClassifier",
        "The peer is scikit-learn's `TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)` with "
        "`LinearSVC`, which can use only one thread.",
        ["Data", "Work", *TIMING_COLUMNS, "Accuracy", "Peer's accuracy"],
    )
    for name in LARGE_SETS:
        train, test = data.splits(name)
        train_rows, test_rows = scikit_learn_rows(data, name)
        peer_fit = timed(LinearSVC(random_state=0).fit, train_rows.result, train.labels)
        peer_predict = timed(peer_fit.result.predict, test_rows.result)
        model = fastml.TextClassifier()
        fit, predict = timed_fastml(model, "fit", *train), timed_fastml(model, "predict", test.texts)
        accuracies = (f"{test.accuracy(run.result):.4f}" for run in (predict[0], peer_predict))
        table.add(name, "`fit`", *timing_cells(fit, train_rows.seconds + peer_fit.seconds, 30), "", "")
        table.add(name, "`predict`", *timing_cells(predict, test_rows.seconds + peer_predict.seconds, 15), *accuracies)
    return table


def threads(data: Data) -> Table:
    table = Table(
        "Threads",
        f"`TextClassifier.fit` on one thread and on {THREADS}, interleaved, as the best of {_N_RUNS}. The short texts "
        "are imdb's reviews, cut into pieces of 14 words.",
        ["Data", "Rows", "1 thread", f"{THREADS} threads", "Speed-up"],
    )
    for name, train in long_and_short_texts(data).items():
        fits = [fastml.TextClassifier(n_jobs=n_jobs).fit for n_jobs in (1, THREADS)]
        alone, threaded = np.min([[timed_once(fit, *train).seconds for fit in fits] for _ in range(_N_RUNS)], axis=0)
        table.add(
            name,
            f"{len(train.texts):,}",
            duration(alone),
            duration(threaded),
            at_least(alone / threaded, 1.6, "{:.2f}x"),
        )
    return table


def vectorizers(data: Data) -> Table:
    table = Table(
        "Vectorizers",
        "Words and word pairs, with `min_df=2` for TF-IDF. The peers are scikit-learn's `TfidfVectorizer` and "
        "`HashingVectorizer`, which can use only one thread.",
        ["Data", "Work", *TIMING_COLUMNS],
    )
    for name in LARGE_SETS:
        train, test = data.splits(name)
        train_rows, test_rows = scikit_learn_rows(data, name)
        hashed_rows = timed(HashingVectorizer(ngram_range=(1, 2)).transform, train.texts)
        tf_idf, hashing = fastml.TextVectorizer(**TF_IDF), fastml.HashingVectorizer(ngram_range=(1, 2))
        for model, method, texts, peer in [
            (tf_idf, "fit_transform", train.texts, train_rows),
            (tf_idf, "transform", test.texts, test_rows),
            (hashing, "transform", train.texts, hashed_rows),
        ]:
            table.add(
                name,
                f"`{type(model).__name__}.{method}`",
                *timing_cells(timed_fastml(model, method, texts), peer.seconds, 20),
            )
    return table
