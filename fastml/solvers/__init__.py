"""Optimisers on arrays. The estimators and the trainer call them."""
