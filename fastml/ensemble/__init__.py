"""Many models as one: forests and boosting."""
