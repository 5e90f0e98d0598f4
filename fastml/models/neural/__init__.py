"""Feed-forward networks, whose first layer costs only the non-zeros of sparse rows."""
