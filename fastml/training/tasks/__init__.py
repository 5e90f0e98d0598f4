"""Classes, label sets, numbers and rankings: how each is encoded, calibrated and scored."""
