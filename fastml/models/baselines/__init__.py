"""Baseline classifiers, which any useful model must beat."""
