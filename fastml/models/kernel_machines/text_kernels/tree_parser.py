"""Parsing bracketed trees, such as `(S (NP she) (VP runs))`, into flat arrays of nodes."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml.core.columns import as_list
from fastml.features.texts import text_blocks
from fastml.runtime.arrays import Array
from fastml.runtime.jit import kernel

# A node's label, then its words and its children's labels. A label keeps its bracket, so no word equals it.
Production: TypeAlias = tuple[str, ...]


class ParsedTrees(NamedTuple):
    """The nodes of some trees, in preorder. Words are not nodes."""

    offsets: Array  # Tree i has the nodes from offsets[i] to offsets[i + 1].
    trees: Array
    productions: Array
    parents: Array  # -1 for a root.
    positions: Array  # Among the parent's children.
    sizes: Array  # The number of nodes in each subtree.
    order: Array  # Postorder within each tree, visiting the heavy (largest) child first.
    levels: Array  # The number of light edges from the root, which is at most log₂ of the tree's size.


def parse_trees(texts: Any) -> tuple[ParsedTrees, dict[Production, int]]:
    """The trees, and the id of each production."""
    production_ids: dict[Production, int] = {}
    ends, nodes, parts = [0], list[int](), []
    for block in text_blocks(texts, 1):
        for text in as_list(block):
            n_before = len(nodes)
            try:
                nodes += _nodes(text, ends[-1], production_ids)
            except ValueError as error:
                raise ValueError(
                    f"Row {len(ends) - 1} is not a bracketed tree such as '(S (NP she) (VP runs))': {error}. "
                    f"It reads {text!r:.60}."
                ) from None
            ends.append(ends[-1] + (len(nodes) - n_before) // 3)
        parts.append(np.array(nodes, np.int64))
        nodes.clear()
    productions, parents, positions = np.concatenate(parts).reshape(-1, 3).T.copy()
    trees = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    sizes, order, levels, *scratch = (np.ones(ends[-1], np.int64) for _ in range(6))
    parsed = ParsedTrees(np.array(ends), trees, productions, parents, positions, sizes, order, levels)
    _order_nodes(parsed, *scratch)
    return parsed, production_ids


def _nodes(text: str, first: int, production_ids: dict[Production, int]) -> list[int]:
    """The production, the parent and the position of each node, in one flat list. Nodes count from `first`."""
    nodes: list[int] = []
    stack: list[tuple[int, list[str], int]] = []
    at, symbols, n_children = -1, list[str](), 0  # Of the innermost open node.
    for token in _tokens(text):
        if token == ")":
            if at < 0:
                raise ValueError("a bracket closes that was never opened")
            if symbols == ["("]:
                raise ValueError("a pair of brackets is empty")
            nodes[3 * at] = production_ids.setdefault(tuple(symbols), len(production_ids))
            at, symbols, n_children = stack.pop()
        elif at < 0 and (nodes or token[0] != "("):
            raise ValueError(f"{token!r:.30} stands outside the outermost brackets")
        else:
            symbols.append(token)
            if token[0] == "(":
                stack.append((at, symbols, n_children + 1))
                nodes += 0, (first + at if at >= 0 else -1), n_children
                at, symbols, n_children = len(nodes) // 3 - 1, [token], 0
    if stack:
        raise ValueError("a bracket is never closed")
    return nodes


def _tokens(text: str) -> list[str]:
    """Words, closing brackets, and opening ones joined to their labels."""
    return " ".join(text.split()).replace("( ", "(").replace("(", " (").replace(")", " ) ").split()


@kernel
def _order_nodes(parsed: ParsedTrees, largest: Array, starts: Array, free: Array) -> None:
    """Fill in `sizes`, which must start as 1, `order` and `levels`.

    A subtree occupies `order` from `starts[node]`, and the subtree of its next light child from `free[node]`.
    """
    sizes = parsed.sizes
    largest[:] = -1
    for node in range(len(sizes) - 1, -1, -1):
        parent = parsed.parents[node]
        if parent >= 0:
            sizes[parent] += sizes[node]
            if largest[parent] < 0 or sizes[node] >= sizes[largest[parent]]:
                largest[parent] = node
    for node in range(len(sizes)):
        parent = parsed.parents[node]
        if parent < 0:
            start, parsed.levels[node] = node, 0
        elif largest[parent] == node:
            start, parsed.levels[node] = starts[parent], parsed.levels[parent]
        else:
            start, parsed.levels[node] = free[parent], parsed.levels[parent] + 1
            free[parent] += sizes[node]
        starts[node], parsed.order[start + sizes[node] - 1] = start, node
        free[node] = start + (sizes[largest[node]] if largest[node] >= 0 else 0)
