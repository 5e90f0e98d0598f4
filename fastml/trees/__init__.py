"""Decision trees: one builder, which the ensembles share."""
