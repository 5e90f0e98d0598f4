"""From labelled rows of any number to a calibrated linear model: what the text and sparse models share."""
