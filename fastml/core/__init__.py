"""The estimator API, input validation, the column adapter, rows, losses and the model file."""
