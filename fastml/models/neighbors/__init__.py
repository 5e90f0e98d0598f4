"""Nearest neighbours: search indexes, and the k-NN estimators."""
