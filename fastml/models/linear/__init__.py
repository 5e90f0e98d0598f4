"""Linear models for classification, regression and ranking."""
