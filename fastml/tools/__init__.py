"""What the commands other than `train` do: batch prediction, reports, warm-up, comparison and exploration."""
