"""What all estimators share: the estimator API, input validation, row types, losses and the model file."""
