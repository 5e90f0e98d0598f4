"""Sequence models on the English Web Treebank, against hmmlearn and CRFsuite, and Brown clusters of imdb."""

import bz2
import functools
import itertools
import logging
import re
from typing import NamedTuple

import numpy as np
import pycrfsuite
from hmmlearn.hmm import CategoricalHMM

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import THREADS, Usage, run_python, timed, timed_fastml
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_least, at_most, duration, timing_cells

_STATES, _N_ITER, _N_EPOCHS, _CLUSTERS, _DRAWS = 17, 5, 10, 200, 3
_CLUSTER = """
import sys, fastml
with open(sys.argv[1], encoding="utf-8", newline="\\n") as file:
    texts = [line.partition("\\t")[2] for line in file][1:]
fastml.BrownClustering(int(sys.argv[3])).fit(texts).save(sys.argv[2])
"""


class Tagged(NamedTuple):
    words: list[list[str]]
    tags: list[list[str]]

    def accuracy(self, predicted: list[list[str]]) -> float:
        return float(np.mean(np.concatenate(predicted) == np.concatenate(self.tags)))


@functools.cache
def treebank(data: Data, part: str) -> Tagged:
    text = bz2.decompress((data.folder / "ewt" / f"{part}.tsv.bz2").read_bytes()).decode()
    sentences = [[line.split("\t") for line in lines.split("\n")] for lines in text.strip("\n").split("\n\n")]
    return Tagged(*([[pair[k] for pair in pairs] for pairs in sentences[:: data.every]] for k in (0, 1)))


def soft_em(data: Data) -> Table:
    table = Table(
        "Soft EM for a hidden Markov model",
        f"{_N_ITER} iterations of Baum-Welch with {_STATES} states and no smoothing on ewt's training words, as "
        "integer codes, from the same random parameters. The peer is the faster of hmmlearn's two implementations, "
        "which use one thread. The last column is the largest difference in any fitted probability.",
        [*TIMING_COLUMNS, "Fastest peer", "The other", "Largest difference"],
    )
    words = treebank(data, "train").words
    symbols, codes = np.unique(np.concatenate(words), return_inverse=True)
    lengths, rng = list(map(len, words)), np.random.default_rng(0)
    shapes = (_STATES, None), (_STATES, _STATES), (len(symbols), _STATES)
    start = [rng.dirichlet(np.ones(width), n_rows) for width, n_rows in shapes]
    sequences = np.split(codes, np.cumsum(lengths)[:-1])

    def by_fastml(n_jobs: int) -> fastml.HiddenMarkovModel:
        model = fastml.HiddenMarkovModel.from_tables(*start)
        return model.set_params(warm_start=True, smoothing=0, max_iter=_N_ITER, tol=None, n_jobs=n_jobs).fit(sequences)

    def by_hmmlearn(implementation: str) -> CategoricalHMM:
        model = CategoricalHMM(_STATES, n_iter=_N_ITER, tol=-np.inf, init_params="", implementation=implementation)
        model.startprob_, model.transmat_, model.emissionprob_ = (part.copy() for part in start)
        return model.fit(codes[:, None], lengths)

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # It objects to more parameters than tokens.
    by_fastml(1)
    ours = timed(by_fastml, THREADS), timed(by_fastml, 1)
    peers = {name: timed(by_hmmlearn, name) for name in ("scaling", "log")}
    faster, slower = sorted(peers, key=lambda name: peers[name].seconds)
    names = "startprob_", "transmat_", "emissionprob_"
    gap = max(abs(getattr(ours[0].result, name) - getattr(peers[faster].result, name)).max() for name in names)
    other = f"{slower} {duration(peers[slower].seconds)}"
    table.add(*timing_cells(ours, peers[faster].seconds, 5), faster, other, at_most(gap, 1e-9, "{:.0e}"))
    return table


def tagging(data: Data) -> Table:
    table = Table(
        "Tagging",
        "Training on ewt from lists of words, including feature extraction, and accuracy on its test words. The peer "
        f"is CRFsuite's averaged perceptron, which uses one thread, with the same {_N_EPOCHS} epochs and the same "
        "feature templates, written in Python. The last column is its training time without feature extraction.",
        ["Model", *TIMING_COLUMNS, "Accuracy", "Peer's accuracy", "Tagging the test words", "Peer's", "Peer's epochs"],
    )
    train, test = treebank(data, "train"), treebank(data, "test")
    ours = timed_fastml(fastml.HiddenMarkovModel(), "fit", *train)
    tagged, _ = timed_fastml(ours[0].result, "predict", test.words)
    times, accuracy = (duration(run.seconds) for run in ours[::-1]), test.accuracy(tagged.result)
    table.add(
        "`HiddenMarkovModel`", *times, "", "", at_least(accuracy, 0.9, "{:.4f}"), "", duration(tagged.seconds), "", ""
    )

    ours = timed_fastml(fastml.StructuredPerceptron(max_iter=_N_EPOCHS), "fit", *train)
    tagged, _ = timed_fastml(ours[0].result, "predict", test.words)
    loaded = timed(_crfsuite_trainer, train)
    epochs, tagger = timed(loaded.result.train, str(data.scratch / "crfsuite")), pycrfsuite.Tagger()
    with tagger.open(str(data.scratch / "crfsuite")):
        theirs = timed(lambda: [tagger.tag(_features(words)) for words in test.words])
    table.add(
        "`StructuredPerceptron`",
        *timing_cells(ours, loaded.seconds + epochs.seconds, 4),
        at_least(test.accuracy(tagged.result), 0.935, "{:.4f}"),
        f"{test.accuracy(theirs.result):.4f}",
        *(duration(run.seconds) for run in (tagged, theirs, epochs)),
    )
    return table


def brown_clusters(data: Data) -> Table:
    table = Table(
        "Brown clusters",
        "A whole process that reads imdb's training texts, clusters all their words on one thread, and saves them.",
        ["Clusters", "Words", "Time", "Peak memory", "Mutual information"],
    )
    model, usage = _review_clusters(data)
    limits = at_most(usage.seconds, 60, "{:.1f} s"), at_most(usage.peak_mb, 1000, "{:,.0f} MB")
    table.add(_CLUSTERS, f"{len(model.paths_):,}", *limits, f"{model.mutual_information_:.3f} nats")
    return table


def few_labels(data: Data) -> Table:
    table = Table(
        "Brown clusters as features with few labels",
        f"The accuracy of `StructuredPerceptron` on ewt's test words, as the mean of {_DRAWS} random draws of its "
        f"training sentences, without and with the {_CLUSTERS} clusters of imdb's training texts.",
        ["Sentences", "Without", "With", "Error reduction"],
    )
    train, test, (clusters, _) = treebank(data, "train"), treebank(data, "test"), _review_clusters(data)
    for size in 30, 100, 300, 1000, 3000, len(train.words):
        draws = (np.random.default_rng(seed).permutation(len(train.words))[:size] for seed in range(_DRAWS))
        samples = [[[part[k] for k in draw] for part in train] for draw in draws]
        without, with_clusters = (
            np.mean([fastml.StructuredPerceptron(clusters=given).fit(*sample).score(*test) for sample in samples])
            for given in (None, clusters)
        )
        table.add(
            f"{len(samples[0][0]):,}",
            f"{without:.4f}",
            f"{with_clusters:.4f}",
            f"{(with_clusters - without) / (1 - without):.0%}",
        )
    return table


@functools.cache
def _review_clusters(data: Data) -> tuple[fastml.BrownClustering, Usage]:
    fastml.BrownClustering(2).fit(["this fills the compile cache"])
    file = data.scratch / "brown.model"
    usage = run_python("-c", _CLUSTER, data.training_file("imdb"), file, _CLUSTERS)
    return fastml.BrownClustering.load(file), usage


def _crfsuite_trainer(train: Tagged) -> pycrfsuite.Trainer:
    trainer = pycrfsuite.Trainer("ap", {"max_iterations": _N_EPOCHS, "epsilon": 0}, verbose=False)
    for words, tags in zip(*train, strict=True):
        trainer.append(_features(words), tags)
    return trainer


@functools.cache
def _own_features(word: str) -> tuple[list[str], str, str, str]:
    """A word's own features, and its folded form, shape and kind. They are computed once for each word, as ours are."""
    lower, signs = word.lower(), re.sub("[a-z]", "x", re.sub("[A-Z]", "X", re.sub(r"\d", "d", word)))
    shape = "".join(sign for sign, _ in itertools.groupby(signs))
    sorts = re.sub("[^Xxd]", "-", signs)
    affixes = [f"p{k}={lower[:k]}" for k in range(1, 5)] + [f"s{k}={lower[-k:]}" for k in range(1, 6)]
    own = ["bias", f"w={lower}", f"c={word}", f"h={shape}", *affixes]
    return own, lower, shape, sorts[0] + "".join(sorted(set(sorts[1:])))


def _features(words: list[str]) -> list[list[str]]:
    own, lower, shape, kind = zip(*map(_own_features, words), strict=True)
    lower, shape, kind = ((*column, "", "") for column in (lower, shape, kind))  # These serve both ends.
    return [
        [
            *own[i],
            *(f"-1={lower[i - 1]}", f"+1={lower[i + 1]}", f"-2={lower[i - 2]}", f"+2={lower[i + 2]}"),
            *(f"-s={lower[i - 1][-3:]}", f"+s={lower[i + 1][-3:]}", f"+h={shape[i + 1]}"),
            *(f"-w={lower[i - 1]} {lower[i]}", f"+w={lower[i]} {lower[i + 1]}", f"-k={kind[i - 1]} {kind[i]}"),
        ]
        for i in range(len(words))
    ]
