"""The estimators that choose their own features, solver and calibration. Each is a thin shell around `train`."""
