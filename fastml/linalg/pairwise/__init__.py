"""Pairwise kernels and distances, all computed from one blocked matrix product."""
