"""Results on standard output and messages on standard error, in which the user's text is only ever text."""

import sys

from fastml.core.display import escaped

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


def show(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def note(message: str) -> None:
    clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear_bar + escaped(message), file=sys.stderr, flush=True)


def figure(key: str, value: float) -> str:
    """One of the scores in `TITLES`. Errors have the unit of the targets, whatever their size."""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}" if key in ("rmse", "mae") else f"{value:.4f}"


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"
