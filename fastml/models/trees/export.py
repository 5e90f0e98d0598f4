"""`export_text`: a decision tree or a 1-R rule as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastml.core.display import escaped
from fastml.core.parameters import FLAG, NONE, integer
from fastml.models.trees.binning import MISSING_THRESHOLD
from fastml.models.trees.decision_tree import DecisionTree
from fastml.models.trees.one_r import OneRClassifier
from fastml.models.trees.tree import LEAF, Tree
from fastml.runtime.arrays import Array, offsets_of

_MAX_EXTRA_DIGITS = 17
_MAX_INDENT = 40  # Past this depth, indentation would make the text grow with the square of the depth.


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
    show_missing: bool = False,
) -> str:
    """The rules of a fitted tree or `OneRClassifier`, one per line, down to `max_depth`. None prints all levels.

    Feature names default to those of the data frame in `fit`. Numbers get more than `decimals` digits if they would
    print as zero or as one another. `show_weights` adds the class weights to each leaf, and `show_missing` marks the
    branch that missing values take.
    """
    if not isinstance(decision_tree, DecisionTree | OneRClassifier):
        raise ValueError(
            f"export_text takes a decision tree or a OneRClassifier, not {type(decision_tree).__name__}. "
            "An ensemble's trees are in its estimators_."
        )
    decision_tree._check_fitted()
    (NONE | integer(0)).check("max_depth", max_depth)
    integer(1, 100).check("spacing", spacing)
    integer(0, 100).check("decimals", decimals)
    FLAG.check("show_weights", show_weights)
    FLAG.check("show_missing", show_missing)
    columns, classes = decision_tree._column_names, getattr(decision_tree, "classes_", None)
    features = _names("feature_names", feature_names, columns, decision_tree.n_features_in_)
    labels = None if classes is None else _names("class_names", class_names, classes, len(classes))
    fmt = _Formatter(features, labels, decimals, show_weights)
    if isinstance(decision_tree, OneRClassifier):
        lines = _rule_lines(decision_tree, fmt)
    else:
        lines = _tree_lines(decision_tree.tree_, fmt, max_depth, show_missing)
    indent, dash = f"|{' ' * spacing}", f"|{'-' * spacing} "
    return "".join(
        f"{indent * min(depth, _MAX_INDENT)}{dash}{f'[{depth}] ' * (depth > _MAX_INDENT)}{text}\n"
        for depth, text in lines
    )


@dataclass(frozen=True)
class _Formatter:
    features: Any
    labels: Any
    decimals: int
    show_weights: bool

    def feature(self, column: int) -> str:
        return f"feature_{column}" if self.features is None else escaped(self.features[column])

    def number(self, value: float) -> str:
        is_visible = value == 0 or round(value, self.decimals)
        return f"{value:.{self.decimals}f}" if is_visible else f"{value:.{max(self.decimals, 1)}g}"

    def thresholds(self, values: Iterable[float]) -> dict[float, str]:
        """Format one column's thresholds with the fewest digits that tell them apart."""
        values = sorted(set(values))
        for decimals in range(self.decimals, self.decimals + _MAX_EXTRA_DIGITS):
            texts = list(map(replace(self, decimals=decimals).number, values))
            if len(set(texts)) == len(values):
                break
        return dict(zip(values, texts, strict=True))

    def leaf_label(self, weights: Array) -> str:
        """The predicted class, given the class weights."""
        shown = f"weights: [{', '.join(map(self.number, weights.tolist()))}] " if self.show_weights else ""
        return f"{shown}class: {escaped(self.labels[weights.argmax()])}"


def _tree_lines(tree: Tree, fmt: _Formatter, max_depth: int | None, show_missing: bool) -> Iterator[tuple[int, str]]:
    """Yield (depth, text) for each line."""
    starts, lines, splits = offsets_of(tree.n_leaf_values), list(_preorder(tree, max_depth)), defaultdict(list)
    for node in (node for _, node, is_left in lines if is_left):
        splits[tree.feature[node]].append(float(tree.threshold[node]))
    texts = {column: fmt.thresholds(values) for column, values in splits.items()}
    for depth, node, is_left in lines:
        leaf = slice(starts[node], starts[node + 1])
        if is_left is not None:
            name, threshold = fmt.feature(tree.feature[node]), float(tree.threshold[node])
            test = f"{'<=' if is_left else '> '} {texts[tree.feature[node]][threshold]}"
            test += " or missing" * bool(show_missing and is_left == tree.missing_go_to_left[node])
            yield depth, f"{name} is {'not ' * is_left}missing" if threshold == MISSING_THRESHOLD else f"{name} {test}"
        elif tree.children_right[node] != LEAF:
            yield depth, f"truncated branch of depth {_height(tree, node)}"
        elif fmt.labels is None:
            yield depth, f"value: [{fmt.number(float(tree.leaf_values[leaf][0]))}]"
        else:
            weights = tree.leaf_values[leaf] * tree.weighted_n_node_samples[node]
            yield depth, fmt.leaf_label(np.bincount(tree.leaf_outputs[leaf], weights, len(fmt.labels)))


def _rule_lines(model: OneRClassifier, fmt: _Formatter) -> Iterator[tuple[int, str]]:
    name, bounds = fmt.feature(model.feature_), list(fmt.thresholds(model.thresholds_.tolist()).values())
    if model.categories_ is not None:
        tests = [f"{name} is {escaped(value)}" for value in model.categories_]
    elif bounds:
        inner = (f"{low} < {name} <= {high}" for low, high in pairwise(bounds))
        tests = [f"{name} <= {bounds[0]}", *inner, f"{name} >  {bounds[-1]}"]
    else:
        tests = [f"{name} is any number"]
    for test, weights in zip([*tests, f"{name} is missing"], model._counts, strict=False):
        if weights.any():
            yield from ((0, test), (1, fmt.leaf_label(weights)))


def _names(parameter: str, given: Any, default: Any, count: int) -> Any:
    if given is None:
        return default
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != count:
        raise ValueError(f"{parameter} must be a list of {count:,} names, one for each that the tree was fitted on.")
    return given if isinstance(given, np.ndarray) else list(given)


def _preorder(tree: Tree, max_depth: int | None) -> Iterator[tuple[int, int, bool | None]]:
    """Yield (depth, node, is_left) for each line. `is_left` is None for a leaf or a truncated branch."""
    stack: list[tuple[int, int, bool]] = [(0, 0, True)]
    while stack:
        depth, node, is_left = stack.pop()
        right = int(tree.children_right[node])
        if right == LEAF or (max_depth is not None and depth > max_depth):
            yield depth, node, None
        else:
            yield depth, node, is_left
            stack += [(depth, node, False), (depth + 1, node + 1, True)] if is_left else [(depth + 1, right, True)]


def _height(tree: Tree, node: int) -> int:
    """The number of levels from `node` down."""
    level, height = [node], 0
    while level:
        level = [child for n in level if (right := tree.children_right[n]) != LEAF for child in (n + 1, right)]
        height += 1
    return height
