"""The HTML report of `fastml test --report` and `write_report`."""
