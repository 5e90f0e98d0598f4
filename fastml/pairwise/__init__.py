"""Kernels and distances between all pairs of rows, on one blocked product."""
