"""CSV and TSV: detecting the separator and the header, checking quotes, and parsing with pyarrow."""
