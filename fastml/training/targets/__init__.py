"""From the label and weight columns that `io` reads to training targets, and the last check on all labels."""
