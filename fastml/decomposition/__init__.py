"""Fewer columns that keep what matters."""
