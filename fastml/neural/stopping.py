"""When a fit ends: on the training loss, or on rows that were held out."""

import math

import numpy as np

from fastml.core.memory import Array
from fastml.neural.backprop import NetworkData
from fastml.neural.network import FeedForward
from fastml.neural.targets import NumericTargets


def mean_loss_and_score(network: FeedForward, data: NetworkData, n_threads: int) -> tuple[float, float]:
    """The score is accuracy or, for numbers, the share of their total variance that is explained."""
    rows, targets, weights = data

    def evaluate_block(block: range, scores: Array) -> tuple[float, float]:
        indices = np.arange(block.start, block.stop)
        correct = (
            0.0 if isinstance(targets, NumericTargets) else weights[indices][targets.are_correct(indices, scores)].sum()
        )
        return float(targets.losses(indices, scores) @ weights[indices]), correct

    loss, accuracy = (np.sum(network.map_scores(evaluate_block, rows, n_threads), axis=0) / weights.sum()).tolist()
    if isinstance(targets, NumericTargets):
        _, variance = targets.means_and_variance(weights, n_threads)
        return loss, 1 - 2 * loss / variance if variance else float(loss == 0)
    return loss, accuracy


class ValidationMonitor:
    """Scores a network on held-out rows after each epoch, and keeps its best weights."""

    def __init__(self, network: FeedForward, data: NetworkData, n_threads: int) -> None:
        self._network, self._data, self._n_threads = network, data, n_threads
        self._best_rank = (-math.inf, -math.inf)
        self.best = network._replace(layers=[layer.copy() for layer in network.layers])
        self.scores: list[float] = []

    def evaluate(self) -> tuple[float, float]:
        """The loss and the score. Among equal scores, the lower loss is the better."""
        loss, score = mean_loss_and_score(self._network, self._data, self._n_threads)
        self.scores.append(score)
        if (score, -loss) > self._best_rank:
            self._best_rank = score, -loss
            for kept, layer in zip(self.best.layers, self._network.layers, strict=True):
                kept[:] = layer
        return loss, score
