"""Models of sequences: the hidden Markov model, the perceptron tagger and Brown's word classes."""
