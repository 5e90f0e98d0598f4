"""Optimisers on arrays. The estimators and the trainer steer them."""
