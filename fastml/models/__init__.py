"""The textbook estimators, one package for each family of methods."""
