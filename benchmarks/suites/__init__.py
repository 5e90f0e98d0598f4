"""The asv suites. asv imports this folder as a package by itself, so its imports are relative."""
