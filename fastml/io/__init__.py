"""Reading and writing data files.

`line_blocks` turns bytes into blocks of lines. `formats` picks a reader for a file or a folder, `column_spec` selects
its columns, and `table_batch` converts them. `svmlight` reads sparse rows, and `writers` writes predictions.
"""
