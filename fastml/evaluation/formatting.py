"""Display names and number formats of the metrics."""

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


def format_metric(key: str, value: float) -> str:
    """RMSE and MAE are in the targets' units, so they get significant digits instead of fixed decimals."""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}" if key in ("rmse", "mae") else f"{value:.4f}"
