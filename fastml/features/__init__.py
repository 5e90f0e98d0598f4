"""Texts and named features to sparse rows."""
