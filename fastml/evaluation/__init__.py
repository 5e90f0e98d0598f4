"""Model evaluation: metrics, splits, cross-validation and hyperparameter search."""
