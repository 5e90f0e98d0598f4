"""The printed scores, the calibration and `--precision`, where texts repeat."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.csv
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fastml
from benchmarks.compare.data import TF_IDF, Data, Split
from benchmarks.compare.report import Table, at_least, at_most
from fastml.evaluation.metrics import calibration_error

_N_SEEDS = 16
_MIN_ROWS = 1500  # On fewer, chance alone gives a calibration error near the target.


class _Case(NamedTuple):
    name: str
    train: Split
    new: Split  # Texts that training lacks.
    recurring: Split  # More rows from the same source as training.


def scores(data: Data) -> Table:
    table = Table(
        "Repeated texts",
        f"`TextClassifier()` over {_N_SEEDS} seeds. Printed is the mean of `held_out_.accuracy`, and New the mean "
        "accuracy on texts that training lacks. Their gap may be 0.03, or two standard errors. Recurring is the "
        "accuracy on more rows from the source of training, beside its printed estimate. The calibration errors are "
        "the worst of any seed, and so is the lead over scikit-learn's TF-IDF with `LinearSVC` on either set. Payments "
        "are 180,000 rows of `card payment NAME`, where each name has one label, 70:30. Salaries is Montgomery "
        "County's `division` to `department`, with a quarter of the divisions kept as new texts.",
        ["Data", "Printed", "New", "Gap", "Recurring", "Printed", "Error, new", "Error, recurring", "Lead"],
    )
    for case in _cases(data):
        peer, sets = make_pipeline(TfidfVectorizer(**TF_IDF), LinearSVC()).fit(*case.train), (case.new, case.recurring)
        models = [fastml.TextClassifier(random_state=seed).fit(*case.train) for seed in range(_N_SEEDS)]
        accuracies = np.array([[model.score(*rows) for rows in sets] for model in models])
        errors = np.max([[_calibration_error(model, rows) for rows in sets] for model in models], axis=0)
        printed, as_they_come = np.mean([[each.accuracy for each in model.repeats_[1:]] for model in models], axis=0)
        new, recurring = accuracies.mean(axis=0)
        variance = new * (1 - new) * (1 / models[0].held_out_.examples + 1 / len(set(case.new.texts)))
        table.add(
            *(case.name, f"{printed:.3f}", f"{new:.3f}"),
            *(at_most(abs(printed - new), max(0.03, 2 * variance**0.5), "{:.3f}"), f"{recurring:.3f}"),
            *(f"{as_they_come:.3f}", *map(_error_cell, errors, sets)),
            at_least((accuracies - [peer.score(*rows) for rows in sets]).min(), -0.01, "{:+.3f}"),
        )
    return table


def precision(data: Data) -> Table:
    table = Table(
        "Precision with repeated texts",
        f"A target of 0.95 over {_N_SEEDS} seeds. Assured counts the seeds that give the guarantee, and Broken those "
        "of them that then miss the target on the test rows. The frequent text makes up 15% of sms, in training and in "
        "the test, and is spam three times in four.",
        ["Data", "Assured", "Broken", "Lowest precision", "Mean recall"],
    )
    rng, (train, test) = np.random.default_rng(0), data.splits("sst2")
    frequent = [_with_frequent_text(rows, rng) for rows in data.splits("sms")]
    for name, label, (rows, new) in (
        ("sst2, quoted", "1", (_quoted(train), test)),
        ("sms, frequent text", "spam", frequent),
    ):
        results = []
        for seed in range(_N_SEEDS):
            with warnings.catch_warnings(action="ignore"):
                model = fastml.TextClassifier(precision={label: 0.95}, random_state=seed).fit(*rows)
            is_named, is_true = model.predict(new.texts) == label, new.labels == label
            delivered = is_true[is_named].mean() if is_named.any() else 1
            results.append([model.guards_[label].is_assured, delivered, is_named[is_true].mean()])
        is_assured, precisions, recalls = np.transpose(results)
        broken = at_most(is_assured @ (precisions < 0.95), 1, "{:.0f}")
        table.add(name, f"{is_assured.sum():.0f}", broken, f"{precisions.min():.3f}", f"{recalls.mean():.3f}")
    return table


def _cases(data: Data) -> Iterator[_Case]:
    rng, (train, test) = np.random.default_rng(0), data.splits("sst2")
    for n_names in 30_000, 10_000:
        names = np.array(["card payment " + "".join(row) for row in rng.choice(list("abcdefghijkl"), (2 * n_names, 9))])
        labels = rng.random(len(names)) < 0.7
        drawn = rng.integers(n_names, size=180_000), n_names + np.arange(10_000), rng.integers(n_names, size=10_000)
        yield _Case(f"Payments, {n_names:,} names", *(Split(names[rows].tolist(), labels[rows]) for rows in drawn))

    def with_tickets(rows: Split, n_copies: int) -> Split:
        texts = [f"{text} ticket {rng.integers(10**6)}" for text in rows.texts * n_copies]
        return Split(texts, np.tile(rows.labels, n_copies))

    yield _Case("sst2, quoted", _quoted(train), test, _quoted(train))
    yield _Case("sst2, 3 ticket numbers", with_tickets(train, 3), with_tickets(test, 1), with_tickets(train, 1))

    salaries = pyarrow.csv.read_csv(data.folder / "tables" / "employee_salaries.csv.bz2")
    texts, labels = (np.array(salaries[name].to_pylist()) for name in ("division", "department"))
    is_new, is_test = np.isin(texts, rng.permutation(np.unique(texts))[::4]), rng.random(len(texts)) < 0.3
    firsts = np.unique(texts, return_index=True)[1]
    parts = ~is_new & ~is_test, firsts[is_new[firsts]], ~is_new & is_test
    yield _Case("Salaries", *(Split(texts[rows].tolist(), labels[rows]) for rows in parts))


def _quoted(rows: Split) -> Split:
    return Split(rows.texts + [f"Re: > {text}" for text in rows.texts], np.tile(rows.labels, 2))


def _with_frequent_text(rows: Split, rng: np.random.Generator) -> Split:
    n_copies = len(rows.texts) * 15 // 85
    labels = rng.choice(["spam", "ham"], n_copies, p=[0.75, 0.25])
    return Split(rows.texts + ["Call now to claim your prize"] * n_copies, np.append(rows.labels, labels))


def _calibration_error(model: fastml.TextClassifier, rows: Split) -> float:
    probabilities = model.predict_proba(rows.texts)
    confidences, is_right = probabilities.max(axis=1), model.classes_[probabilities.argmax(axis=1)] == rows.labels
    return calibration_error(is_right, confidences)


def _error_cell(error: float, rows: Split) -> object:
    return at_most(error, 0.06, "{:.3f}") if len(rows.texts) >= _MIN_ROWS else f"{error:.3f}, on {len(rows.texts)} rows"
