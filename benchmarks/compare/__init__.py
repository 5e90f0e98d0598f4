"""fastml against other libraries (its peers), and against its targets."""
