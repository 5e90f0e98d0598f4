"""CSV and TSV. `sniffer` finds the table, `quoting` splits it between rows, and `reader` parses it with pyarrow."""
