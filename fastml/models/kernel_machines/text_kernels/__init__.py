"""Kernel functions between strings and between parse trees."""
