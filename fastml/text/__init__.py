"""Text features, a linear model and calibration as one object."""
