"""Data files to Arrow columns."""
