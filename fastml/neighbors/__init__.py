"""Nearest neighbours: indexes, and the models that vote with them."""
