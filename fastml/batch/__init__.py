"""Putting a model to work: whole files of answers, and a compile cache that is ready for them."""
