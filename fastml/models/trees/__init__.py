"""Decision trees. Single trees, forests and gradient boosting share one builder."""
