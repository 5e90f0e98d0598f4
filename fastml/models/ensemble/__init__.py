"""Ensembles: random forests, bagging, AdaBoost and gradient boosting."""
