"""Measuring a model on labelled rows, and a page that shows where it fails."""
