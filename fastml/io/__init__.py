"""Reading and writing data files.

`source` turns bytes into blocks of lines. `formats` picks a reader, which turns those into batches of Arrow columns,
and `targets` parses their labels and weights. `svmlight` reads sparse rows, and `writers` writes predictions.
"""
