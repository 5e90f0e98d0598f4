"""fastml beside its peers, and against its targets."""
