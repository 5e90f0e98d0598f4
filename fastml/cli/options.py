"""The arguments and options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(readable=False, path_type=Path)  # Opening it tells best what is wrong.

model = click.argument("model_path", metavar="MODEL", type=FILE)
text = click.option("--text", metavar="COLUMN", help="The column of texts.")
label = click.option("--label", metavar="COLUMN", help="The column of labels.")
encoding = click.option(
    "--encoding", metavar="NAME", default="utf-8", help="The encoding of the input, such as cp1252.  [default: utf-8]"
)
threads = click.option(
    "--threads", metavar="N", type=click.IntRange(1, 1024), help="The number of threads.  [default: every core]"
)
