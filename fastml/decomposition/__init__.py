"""Dimensionality reduction."""
