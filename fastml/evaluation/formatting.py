"""Display names and number formats of the metrics."""

import re
from typing import Any

METRIC_TITLES = {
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
_AT_K = re.compile(r"(precision|recall|ndcg)_at_(\d+)")


def titled_metrics(scores: dict[str, Any]) -> dict[str, str]:
    """The title of each of the scores that is one defined number."""
    titles = {key: METRIC_TITLES.get(key) or _title_at_k(key) for key, value in scores.items() if value is not None}
    return {key: title for key, title in titles.items() if title}


def _title_at_k(key: str) -> str | None:
    if not (found := _AT_K.fullmatch(key)):
        return None
    return f"NDCG@{found[2]}" if found[1] == "ndcg" else f"{found[1]} at {found[2]}"


def format_metric(key: str, value: float) -> str:
    """RMSE and MAE are in the targets' units, so they get significant digits instead of fixed decimals."""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}" if key in ("rmse", "mae") else f"{value:.4f}"
