"""Models of numeric rows that need no tuning, and learn from svmlight files of any size."""
