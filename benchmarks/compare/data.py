"""The data sets, and the work on them that several sections share."""

import bz2
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.compare.measure import Timed, timed

LARGE_SETS = ("imdb", "20news")
TF_IDF = {"ngram_range": (1, 2), "min_df": 2, "sublinear_tf": True}


class Split(NamedTuple):
    texts: list[str]
    labels: np.ndarray

    def accuracy(self, predicted: object) -> float:
        return float(np.mean(self.labels == predicted))


class Data(NamedTuple):
    folder: Path
    scratch: Path
    every: int

    def splits(self, name: str) -> tuple[Split, Split]:
        """The training rows and the test rows."""
        return tuple(_read(self.folder / name / f"{part}.tsv.bz2", self.every) for part in ("train", "test"))

    def training_file(self, name: str) -> Path:
        """The training rows as a plain TSV file."""
        train, _ = self.splits(name)
        path = self.scratch / f"{name}.tsv"
        lines = map("{}\t{}\n".format, train.labels, train.texts)
        path.write_text("".join(["label\ttext\n", *lines]), "utf-8")
        return path


@functools.cache
def _read(path: Path, every: int) -> Split:
    _, *lines = bz2.decompress(path.read_bytes()).decode().removesuffix("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines[::every]), strict=True)
    return Split(list(texts), np.array(labels))


@functools.cache
def scikit_learn_rows(data: Data, name: str) -> tuple[Timed, Timed]:
    """scikit-learn's TF-IDF of the training texts, and of the test texts."""
    train, test = data.splits(name)
    vectorizer = TfidfVectorizer(**TF_IDF)
    return timed(vectorizer.fit_transform, train.texts), timed(vectorizer.transform, test.texts)


def float32_rows(data: Data, name: str) -> list[csr_matrix]:
    """Those rows in the form that suits every solver."""
    return [run.result.astype(np.float32).sorted_indices() for run in scikit_learn_rows(data, name)]
