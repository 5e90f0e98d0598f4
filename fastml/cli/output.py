"""Results on standard output and messages on standard error, in which the user's text is only ever text."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

# Control characters, line separators, and the marks that reverse the direction of what follows them.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

TITLES = {
    "examples": "rows",
    "queries": "queries",
    "accuracy": "accuracy",
    "precision_at_1": "precision at 1",
    "micro_f1": "micro-F1",
    "micro_precision": "micro-precision",
    "micro_recall": "micro-recall",
    "macro_f1": "macro-F1",
    "log_loss": "log loss",
    "calibration_error": "calibration error",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "ndcg_at_10": "NDCG@10",
}


def escaped(text: object) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    return _UNSAFE.sub(lambda found: repr(found[0])[1:-1], str(text))


def show(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def note(message: str) -> None:
    clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear_bar + escaped(message), file=sys.stderr, flush=True)


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Lines whose first column is aligned left and the others right."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, row, strict=True)]
        return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()

    return list(map(line, cells))


def figure(key: str, value: float) -> str:
    """One of the scores in `TITLES`. Errors have the unit of the targets, whatever their size."""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}" if key in ("rmse", "mae") else f"{value:.4f}"


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"


def _width(text: str) -> int:
    """The cells that `text` takes on a terminal."""
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
