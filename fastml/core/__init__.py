"""What every family of methods shares: compilation, rows, losses, threads, checks and the model file."""
