"""The shape of a label tree, by recursive spherical k-means with a bound on each cluster's size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import float32

from fastml.core.rows import Csr
from fastml.linalg.weight_tiles import add_transposed, multiply, product_blocks, zero_tile
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel
from fastml.solvers.label_tree.compact_rows import CompactRows

MAX_CHILDREN = 64  # A row's targets in a node are the bits of one integer.
# On validation splits of three sets, leaves of 32 with more imbalance were about as accurate, and slower. Two rounds
# lost up to a point, and eight gained nothing.
_FAN_OUT, _LEAF_SIZE, _MAX_IMBALANCE, _N_ROUNDS = 32, 48, 1.3, 4


class Node(NamedTuple):
    labels: Array  # All that lie below it, in the order of its children.
    children: tuple["Node", ...] = ()  # The children of a leaf are its labels.

    @property
    def sizes(self) -> list[int]:
        """The number of labels below each child."""
        return [len(child.labels) for child in self.children] or [1] * len(self.labels)

    def preorder(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.preorder()


def parent_of(*children: Node) -> Node:
    return Node(np.concatenate([child.labels for child in children]), children)


def subtree(members: Array, centroids: Csr, labels: Array | None, seed: list[int]) -> Node:
    """The tree over some rows of `centroids`, which are those of `labels`. None stands for all labels."""
    labels = members if labels is None else labels[members]
    if len(members) <= MAX_CHILDREN:
        return Node(labels)
    centroids = CompactRows.of(centroids).take(members).rows
    clusters = split(centroids, [*seed, labels[0], len(labels)])
    return parent_of(*(subtree(cluster, centroids, labels, seed) for cluster in clusters))


def split(rows: Csr, seed: list[int], n_threads: int = 1) -> list[Array]:
    """The members of two or more clusters. There are over `MAX_CHILDREN` rows, each of unit length or empty."""
    n_clusters, rng = min(_FAN_OUT, -(-rows.n_rows // _LEAF_SIZE)), np.random.default_rng(seed)
    capacity = math.ceil(_MAX_IMBALANCE * rows.n_rows / n_clusters)
    centers = zero_tile(rows.n_columns, max(n_clusters, 16), float32)
    members, assigned = rng.choice(rows.n_rows, n_clusters, replace=False), np.arange(n_clusters)
    for _ in range(_N_ROUNDS):
        memberships = np.zeros((rows.n_rows, centers.values.shape[1]), float32)
        memberships[members, assigned] = 1
        centers.values.fill(0)
        add_transposed(rows, product_blocks(rows, centers), memberships, centers)
        products = multiply(rows, centers, n_threads)
        own = products[members, assigned]
        squares = np.bincount(assigned, own, n_clusters)
        cosines = products[:, :n_clusters] / np.sqrt(np.maximum(squares, 1), dtype=float32)
        if len(members) == rows.n_rows:  # Sparse rows are nearly orthogonal, so each would hold on to its own cluster.
            cosines[members, assigned] = (own - 1) / np.sqrt(np.maximum(squares[assigned] - 2 * own + 1, 1))
        members, assigned = np.arange(rows.n_rows), np.empty(rows.n_rows, np.intp)
        _assign(cosines, np.argsort(-cosines.max(axis=1), kind="stable"), np.full(n_clusters, capacity), assigned)
    order = np.argsort(assigned.astype(np.uint8), kind="stable")
    return [cluster for cluster in np.split(order, np.bincount(assigned).cumsum()) if len(cluster)]


@kernel
def _assign(cosines: Array, order: Array, room: Array, out: Array) -> None:
    """Each row in turn joins the nearest cluster that has room. The emptier one wins a tie."""
    for i in order:
        best = (float32(-np.inf), 0)
        for k in range(len(room)):
            if room[k] > 0 and (cosines[i, k], room[k]) > best:
                best, out[i] = (cosines[i, k], room[k]), k
        room[out[i]] -= 1
