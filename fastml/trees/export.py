"""A tree as text."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastml.core.memory import offsets_of
from fastml.core.parameters import FLAG, NONE, whole
from fastml.trees.decision import DecisionTree
from fastml.trees.slots import ONLY_MISSING
from fastml.trees.tree import LEAF, Tree

_MOST_BARS = 40  # Past this depth, indentation would make the text grow with the square of the depth.


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a fitted tree, one a line, down to `max_depth` or, if that is None, in full.

    Features have the names given, or those of the data frame in `fit`. A number that `decimals` would show as zero
    gets more digits. `show_weights` adds each class's weight to the leaves.
    """
    if not isinstance(decision_tree, DecisionTree):
        raise ValueError(
            f"export_text takes a DecisionTreeClassifier or DecisionTreeRegressor, not {type(decision_tree).__name__}. "
            "An ensemble's trees are in its estimators_."
        )
    (NONE | whole(0)).check("max_depth", max_depth)
    whole(1, 100).check("spacing", spacing)
    whole(0, 100).check("decimals", decimals)
    FLAG.check("show_weights", show_weights)
    tree, classes = decision_tree.tree_, getattr(decision_tree, "classes_", None)
    columns = getattr(decision_tree, "feature_names_in_", None)
    features = _names("feature_names", feature_names, columns, decision_tree.n_features_in_)
    labels = None if classes is None else _names("class_names", class_names, classes, len(classes))
    starts = offsets_of(tree.n_amounts)

    def number(value: float) -> str:
        return f"{value:.{decimals}f}" if value == 0 or round(value, decimals) else f"{value:.{max(decimals, 1)}g}"

    def test(node: int, is_left: bool) -> str:
        feature = tree.feature[node]
        name = f"feature_{feature}" if features is None else _on_one_line(features[feature])
        if tree.threshold[node] == ONLY_MISSING:
            return f"{name} is {'not ' * is_left}missing"
        return f"{name} {'<=' if is_left else '> '} {number(float(tree.threshold[node]))}"

    def leaf(node: int) -> str:
        outputs, amounts = (array[starts[node] : starts[node + 1]] for array in (tree.outputs, tree.amounts))
        if labels is None:
            return f"value: [{number(float(amounts[0]))}]"
        text = f"class: {_on_one_line(labels[outputs[amounts == amounts.max()].min()])}"
        if not show_weights:
            return text
        weights = np.bincount(outputs, amounts * tree.weighted_n_node_samples[node], len(labels))
        return f"weights: [{', '.join(map(number, weights.tolist()))}] {text}"

    lines = []
    for depth, node, side in _outline(tree, max_depth):
        if side is not None:
            text = test(node, side)
        else:
            text = (
                leaf(node) if tree.children_right[node] == LEAF else f"truncated branch of depth {_height(tree, node)}"
            )
        bars = f"|{' ' * spacing}" * min(depth, _MOST_BARS)
        lines.append(f"{bars}|{'-' * spacing} {f'[{depth}] ' * (depth > _MOST_BARS)}{text}\n")
    return "".join(lines)


def _names(parameter: str, given: Any, default: Any, count: int) -> Any:
    if given is None:
        return default
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != count:
        raise ValueError(f"{parameter} must be a list of {count:,} names, one for each that the tree was fitted on.")
    return given if isinstance(given, np.ndarray) else list(given)


def _on_one_line(name: object) -> str:
    """Line breaks and terminal codes in a name are spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def _outline(tree: Tree, max_depth: int | None) -> Iterator[tuple[int, int, bool | None]]:
    """Each line's depth and node, and whether it is the test for the left child, for the right, or None for an end."""
    ahead: list[tuple[int, int, bool]] = [(0, 0, True)]
    while ahead:
        depth, node, is_left = ahead.pop()
        right = int(tree.children_right[node])
        if right == LEAF or (max_depth is not None and depth > max_depth):
            yield depth, node, None
        else:
            yield depth, node, is_left
            ahead += [(depth, node, False), (depth + 1, node + 1, True)] if is_left else [(depth + 1, right, True)]


def _height(tree: Tree, node: int) -> int:
    """The number of levels from `node` down."""
    level, height = [node], 0
    while level:
        level = [child for own in level if (right := tree.children_right[own]) != LEAF for child in (own + 1, right)]
        height += 1
    return height
