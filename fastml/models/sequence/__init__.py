"""Sequence models: the hidden Markov model, the structured perceptron and Brown clustering."""
