"""Brown clustering (Brown et al. 1992): greedy merging, refined by the exchange algorithm."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastml.core.errors import counted
from fastml.core.estimator import Estimator
from fastml.core.model_file import State
from fastml.core.parameters import integer, parameter
from fastml.models.sequence.bigrams import bigram_graph, class_bigrams, count_bigrams, mutual_information
from fastml.models.sequence.brown_exchange import exchange_words
from fastml.models.sequence.brown_merging import greedy_classes, tree_paths
from fastml.models.sequence.encoding import split_sequences
from fastml.models.sequence.tokenization import tokenize

MAX_CLUSTERS = 4096  # Memory, and the time per word, grow with its square.


class BrownClustering(Estimator):
    """Hierarchical word clusters that maximise the mutual information between the classes of adjacent words.

    X is a list of texts, which are tokenised and case-folded, or a list of lists of tokens, which are used as they are.

    Args:
        n_clusters: The number of classes, if there are that many words.
        min_count: Ignore words that occur less often.
        max_iter: The maximum number of exchange passes, which move each word to its best class after greedy merging.

    Attributes:
        paths_: Each word's bit string, such as "0110", which is its class's path in the tree. Frequent words first.
        clusters_: The words of each path, in order of path and then of frequency.
        mutual_information_: The mutual information between adjacent classes, in nats.
        n_iter_: The number of exchange passes. They stop early if no word moves.

    >>> model = BrownClustering(2).fit(["the cat", "the dog", "a cat", "a dog"])
    >>> sorted(model.clusters_.values())
    [['a', 'the'], ['cat', 'dog']]
    """

    n_clusters: int = parameter(200, integer(2, MAX_CLUSTERS), positional=True)
    min_count: int = parameter(1, integer(1))
    max_iter: int = parameter(5, integer(0))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the words of X."""
        self._check_params()
        corpus = tokenize(X)
        words = corpus.tokens.distinct()
        counts = np.bincount(corpus.tokens.codes_in(words) + 1, minlength=len(words) + 1)[1:]
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= self.min_count)]
        words = [words[index] for index in order.tolist()]
        if len(words) < 2:
            raise ValueError(
                f"Clustering needs two words, but X has {len(words)} with at least "
                f"{counted(int(self.min_count), 'occurrence')}."
            )
        bigrams = count_bigrams(corpus.tokens.codes_in(words), corpus.offsets, len(words))
        if not bigrams.nnz:
            raise ValueError("No text has two words side by side. For one list of tokens, pass [tokens].")
        graph, counts = bigram_graph(bigrams), counts[order]
        classes = greedy_classes(graph, counts, min(int(self.n_clusters), len(words)))
        n_iter = exchange_words(graph, classes, class_bigrams(bigrams, classes), int(self.max_iter))
        table = class_bigrams(bigrams, classes)
        paths = np.array(tree_paths(bigram_graph(table), np.bincount(classes, counts).astype(counts.dtype)), object)
        return self._set_fitted(dict(zip(words, paths[classes], strict=True)), mutual_information(table), n_iter)

    def predict(self, X: Any) -> list[list[int]]:
        """For each token, the index of its class in `clusters_`, or -1 if the word is unknown."""
        self._check_fitted()
        corpus, id_of = tokenize(X), {path: i for i, path in enumerate(self.clusters_)}
        ids = [id_of[self.paths_[word]] if word in self.paths_ else -1 for word in corpus.tokens.values]
        return split_sequences(np.array([*ids, -1])[corpus.tokens.codes].tolist(), corpus.offsets)

    def _set_fitted(self, paths: dict[str, str], information: float, n_iter: int) -> Self:
        clusters: dict[str, list[str]] = {path: [] for path in sorted(set(paths.values()))}
        for word, path in paths.items():
            clusters[path].append(word)
        self.paths_, self.clusters_, self.mutual_information_, self.n_iter_ = paths, clusters, information, n_iter
        return self

    def _state(self) -> dict[str, Any]:
        return {"paths": self.paths_, "mutual_information": self.mutual_information_, "n_iter": self.n_iter_}

    def _restore(self, state: State) -> None:
        if not is_path_mapping(state["paths"]):
            raise ValueError("paths has the wrong type")
        self._set_fitted(state["paths"], state.value("mutual_information", float), state.value("n_iter", int))


def is_path_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for pair in value.items() for text in pair)
