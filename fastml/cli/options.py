"""The arguments and options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(readable=False, path_type=Path)  # Opening it tells best what is wrong.


def only_one(context: click.Context, option: click.Parameter, columns: tuple[str, ...]) -> str | None:
    """click would keep the last of several, without a word."""
    if len(columns) > 1:
        raise click.UsageError(f"--{option.name} takes one column, and was given {len(columns)}.", context)
    return columns[0] if columns else None


def file_or_stdin(context: click.Context, option: click.Parameter, file: Path | None) -> Path | None:
    return None if file == Path("-") else file


model = click.argument("model_path", metavar="MODEL", type=FILE)
files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
optional_file = click.argument("file", type=FILE, required=False, callback=file_or_stdin)
text = click.option("--text", metavar="COLUMN", multiple=True, help="A column of texts. It may repeat.")
category = click.option(
    "--category", metavar="COLUMN", multiple=True, help="A column whose cells are taken whole. It may repeat."
)
label = click.option("--label", metavar="COLUMN", multiple=True, callback=only_one, help="The column of labels.")
weight = click.option("--weight", metavar="COLUMN", multiple=True, callback=only_one, help="The column of row weights.")
char_ngrams = click.option(
    "--char-ngrams", is_flag=True, help="Also use pieces of words, for names, codes and misspellings."
)
word_shapes = click.option("--word-shapes", is_flag=True, help="Also use capitals and digits, as in URGENT and v1agra.")
encoding = click.option(
    "--encoding", metavar="NAME", default="utf-8", help="The encoding of the input, such as cp1252.  [default: utf-8]"
)
seed = click.option("--seed", metavar="N", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed.")
threads = click.option(
    "--threads", metavar="N", type=click.IntRange(1, 1024), help="The number of threads.  [default: every core]"
)
