"""Naive Bayes and discrete Bayesian networks."""
