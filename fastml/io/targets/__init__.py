"""From the label and weight columns of a file to training targets."""
