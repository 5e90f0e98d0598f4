"""The tables of a classifier's labels: their scores, and which are taken for which."""

import math
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from fastml.core.errors import counted
from fastml.evaluation.formatting import format_metric
from fastml.runtime.arrays import Array
from fastml.tools.report.markup import MOST_SHOWN, Html, bar, folded_table, name, percent, section, table, tag

_MOST_LISTED = 2000
_IN_A_PARTIAL_MATRIX, _MOST_PAIRS, _SHADES = 20, 10, 6
_MOST_UPRIGHT = 4  # More columns than this have their names turned on end.
_UNSEEN, _OTHERS = tag("i", "unseen labels"), tag("i", "all others")


def by_size(per_class: dict[str, Any]) -> list[str]:
    return sorted(per_class, key=lambda label: -per_class[label]["support"])


def listed(sizes: Array) -> Array:
    """The labels to list: a few in the model's order, which the matrix has too, or the commonest of many."""
    return np.arange(len(sizes)) if len(sizes) <= MOST_SHOWN else np.argsort(-sizes, kind="stable")[:_MOST_LISTED]


def class_table(scores: dict[str, Any], heading: str) -> Html:
    per_class, unseen = scores["per_class"], set(scores["unseen_labels"])
    entries, rows = list(per_class.items()), []
    for code in listed(np.array([own["support"] for _, own in entries])):
        label, own = entries[code]
        title = [name(label), " ", tag("i", "unseen")] if label in unseen else name(label)
        shares = [[format_metric(key, own[key]), bar(own[key])] for key in ("precision", "recall", "f1")]
        rows.append([title, *shares, f"{own['support']:,}"])
    note = (
        "Precision is the share of a label's answers that are right, and recall the share of its rows that are found."
    )
    if len(per_class) > len(rows):
        note += f" These are the {len(rows):,} commonest of {len(per_class):,} labels."
    if unseen:
        times = counted(sum(per_class[label]["support"] for label in unseen), "row")
        note += f" Labels that training never saw count as errors, in {times}."
    return section(
        "classes", heading, note, folded_table("scores", ["label", "precision", "recall", "F1", "rows"], rows)
    )


def confusion_matrix(counts: csr_array, names: list[str]) -> Html:
    """`counts` has a row for each true class and a last one for unseen labels, and a column for each answer."""
    n_classes, note = len(names), "Rows are true labels, and columns are answers. Shades follow the share of the row."
    shown = np.arange(n_classes)
    if n_classes > MOST_SHOWN:
        shown = _most_confused(counts)
        note += f" These are {len(shown)} of {n_classes:,} classes: those in the commonest confusions."
    places = np.full(n_classes + 1, len(shown))
    places[shown], places[-1] = np.arange(len(shown)), len(shown) + 1
    pairs, cells = counts.tocoo(), np.zeros((len(shown) + 2, len(shown) + 1), np.int64)
    np.add.at(cells, (places[pairs.row], places[pairs.col]), pairs.data)

    n_columns = min(n_classes, len(shown) + 1)
    titles = [*(name(names[code], 26) for code in shown), _OTHERS, _UNSEEN]
    head = tag("tr", tag("td"), (tag("th", tag("span", title), scope="col") for title in titles[:n_columns]))
    rows = [
        tag("tr", tag("th", titles[row], scope="row"), _cells(cells[row, :n_columns], row, len(shown)))
        for row in range(len(cells))
        if row < len(shown) or cells[row].any()
    ]
    kind = "matrix wide" if n_columns > _MOST_UPRIGHT else "matrix"
    matrix = tag("table", tag("thead", head), tag("tbody", rows), class_=kind)
    return section("confusion", "Confusion matrix", note, tag("div", matrix, class_="scroll", tabindex=0))


def _most_confused(counts: csr_array) -> Array:
    """Both classes of each of the commonest confusions, so that those lie inside the matrix. Then the largest."""
    pairs = _by_falling_count(counts[:-1])
    candidates = [*np.column_stack(pairs.coords)[:10_000].ravel(), *np.argsort(-counts[:-1].sum(axis=1), kind="stable")]
    return np.sort(list(dict.fromkeys(candidates))[:_IN_A_PARTIAL_MATRIX])


def _cells(counts: Array, row: int, n_named: int) -> list[Html]:
    cells, total = [], counts.sum()
    for column, count in enumerate(counts.tolist()):
        kind = "right" if row == column < n_named else "mixed" if row == column else "wrong"
        # The root keeps small shares visible.
        shade = f"{kind} h{math.ceil(_SHADES * math.sqrt(count / total))}" if count else "none"
        cells.append(
            tag("td", f"{count:,}", class_=shade, title=f"{percent(count / total)} of the row" if count else None)
        )
    return cells


def commonest_confusions(counts: csr_array, names: list[str], note: str) -> Html | None:
    pairs, rows = _by_falling_count(counts), []
    for true, answer, count in zip(pairs.row, pairs.col, pairs.data[:_MOST_PAIRS].tolist(), strict=False):
        title = name(names[true]) if true < len(names) else _UNSEEN
        rows.append([title, name(names[answer]), [f"{count:,}", bar(count / pairs.data[0], "bar wrong")]])
    header = ["true label", "answer", "rows"]
    return section("pairs", "Commonest confusions", note, table("pairs", header, rows)) if rows else None


def _by_falling_count(counts: csr_array) -> coo_array:
    """The entries off the diagonal."""
    pairs = counts.tocoo()
    order = np.lexsort((pairs.col, pairs.row, -pairs.data))
    order = order[(pairs.row != pairs.col)[order]]
    return coo_array((pairs.data[order], (pairs.row[order], pairs.col[order])), pairs.shape)
