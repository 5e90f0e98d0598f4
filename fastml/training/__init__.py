"""The one trainer, behind every text and sparse model. Start at `driver.train`."""
