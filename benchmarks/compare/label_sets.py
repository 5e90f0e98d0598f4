"""Multi-label texts, against scikit-learn's one-vs-rest pipeline."""

import bz2
import re
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import fastml
from benchmarks.compare.data import TF_IDF, Data
from benchmarks.compare.measure import THREADS, fastml_test, fastml_train, timed, timed_fastml
from benchmarks.compare.report import Table, at_least, at_most, duration, speed_up

_LABEL = re.compile(r"__label__(\S+) ")


def label_sets(data: Data) -> Table:
    table = Table(
        "Multi-label",
        "Scores and memory are those of the command: with no flags on cooking, and `--task multilabel` on goemotions. "
        "Times are those of `fit` on lists. The peer is `TfidfVectorizer` and `OneVsRestClassifier(LinearSVC())`, "
        "with one job or with one for each thread, whichever is faster. Its scores are precision at 1 and micro-F1.",
        ["Data", "Precision at 1", "Micro-F1", "Peer's scores", "Peak memory", "fastml", "Peer", "Speed-up"],
    )
    cases = [("cooking", "txt", (), 0.71, 0), ("goemotions", "tsv", ("--task", "multilabel"), 0.57, 0.5)]
    for name, suffix, options, min_precision, min_f1 in cases:
        train, test = (data.folder / name / f"{part}.{suffix}.bz2" for part in ("train", "test"))
        usage = fastml_train(train, data.scratch / "sets.model", *options)
        scores = fastml_test(data.scratch / "sets.model", test)
        ours, _ = timed_fastml(fastml.TextClassifier(), "fit", *read_sets(train))
        peer_seconds, peer_scores = _scikit_learn(train, test)
        table.add(
            name,
            at_least(scores["precision_at_1"], min_precision, "{:.4f}"),
            at_least(scores["micro_f1"], min_f1, "{:.4f}") if min_f1 else f"{scores['micro_f1']:.4f}",
            *(peer_scores, at_most(usage.peak_mb, 1000, "{:,.0f} MB"), duration(ours.seconds), duration(peer_seconds)),
            speed_up(ours.seconds, peer_seconds, 10) if name == "cooking" else f"{peer_seconds / ours.seconds:.1f}x",
        )
    return table


def read_sets(path: Path) -> tuple[list[str], list[list[str]]]:
    lines = bz2.decompress(path.read_bytes()).decode().removesuffix("\n").split("\n")
    if ".txt" in path.suffixes:
        return [_LABEL.sub("", line) for line in lines], list(map(_LABEL.findall, lines))
    cells = [line.split("\t", 1) for line in lines[1:]]
    return [text for _, text in cells], [labels.split(",") for labels, _ in cells]


def _scikit_learn(train: Path, test: Path) -> tuple[float, str]:
    (texts, labels), (new_texts, new_labels) = read_sets(train), read_sets(test)
    binarizer = MultiLabelBinarizer().fit(labels + new_labels)
    table, truth = binarizer.transform(labels), binarizer.transform(new_labels)
    is_seen = table.any(axis=0)
    pipelines = [
        make_pipeline(TfidfVectorizer(**TF_IDF), OneVsRestClassifier(LinearSVC(), n_jobs=n)) for n in {1, THREADS}
    ]
    seconds, pipeline = min(
        (timed(pipeline.fit, texts, table[:, is_seen]) for pipeline in pipelines), key=lambda run: run.seconds
    )
    margins = np.full(truth.shape, -np.inf)
    margins[:, is_seen] = pipeline.decision_function(new_texts)
    precision = truth[np.arange(len(truth)), margins.argmax(axis=1)].mean()
    return seconds, f"{precision:.4f}, {f1_score(truth, margins > 0, average='micro'):.4f}"
