"""Batch prediction: from a file of rows to a file of predictions."""
