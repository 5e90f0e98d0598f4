"""The `fastml` command: arguments, messages and tables."""
