"""What the commands other than `train` do: evaluation, reports, batch prediction, warm-up and exploration."""
