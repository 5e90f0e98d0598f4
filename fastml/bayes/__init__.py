"""Models that learn by counting and normalising: naive Bayes and Bayesian networks."""
