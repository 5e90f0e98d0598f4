"""Training data on one machine, in memory or on disk."""
