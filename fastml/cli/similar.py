"""`fastml similar`: find near-duplicate rows."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fastml.cli import options
from fastml.cli.console import announcing_compilation, file_or_stdin, note, show
from fastml.core.errors import counted
from fastml.runtime.progress import progress_bar

_LINES_PER_WRITE = 2**16


def _check_threshold(context: click.Context, option: click.Parameter, threshold: float) -> float:
    if not 0 < threshold <= 1:
        raise click.BadParameter(f"{threshold} is not a similarity above 0 and at most 1, such as 0.9.")
    return threshold


def _read(files: list[Path | None], text: tuple[str, ...], encoding: str, n_threads: int) -> Iterator[Any]:
    """If only one file is a table, --text applies to that alone, and the other may be plain lines."""
    from fastml.io.svmlight import is_table_or_folder
    from fastml.tools.input_files import read_all

    tables = [file for file in files if file and is_table_or_folder(file)]
    for file in files:
        yield read_all(file_or_stdin(file), text if file in tables or not tables else (), encoding, n_threads)


@click.command()
@options.optional_file
@click.option(
    "--to", metavar="FILE", multiple=True, type=options.FILE, callback=options.only_one, help="Match against this file."
)
@click.option(
    "--threshold",
    metavar="S",
    type=float,
    default=0.9,
    callback=_check_threshold,
    help="The minimum cosine similarity. 1 finds only duplicates.  [default: 0.9]",
)
@options.text
@options.encoding
@options.threads
def similar(
    file: Path | None, to: Path | None, threshold: float, text: tuple[str, ...], encoding: str, threads: int | None
) -> None:
    """Print the pairs of near-duplicate rows.

    Each line has two row numbers, from 1, and the cosine similarity of the texts' TF-IDF vectors. With --to, the
    first row is in FILE and the second in the other file. FILE is anything that predict reads, or - for standard input.
    """
    files = [file] if to is None else [file, None if to == Path("-") else to]
    if files == [None, None]:
        raise click.UsageError("Standard input can be only one of the two files.")
    from fastml.runtime.threads import thread_count
    from fastml.tools.near_duplicates import similar_pairs, vectorize_together

    n_threads, n_pairs, n_matched, n_done = thread_count(threads), 0, 0, 0
    with announcing_compilation():
        matrices = vectorize_together(list(_read(files, text, encoding, n_threads)), n_threads)
        with progress_bar("Comparing", matrices[0].n_rows, "rows", wanted=not sys.stdout.isatty()) as advance:
            for firsts, seconds, cosines in similar_pairs(matrices, threshold, n_threads):
                for start in range(0, len(firsts), _LINES_PER_WRITE):
                    part = slice(start, start + _LINES_PER_WRITE)
                    columns = (firsts[part] + 1).tolist(), (seconds[part] + 1).tolist(), cosines[part].tolist()
                    show("\n".join(map("{}\t{}\t{:.4f}".format, *columns)))
                n_pairs, n_matched = n_pairs + len(firsts), n_matched + 1 + int((firsts[1:] != firsts[:-1]).sum())
                advance(int(firsts[-1]) - n_done)
                n_done = int(firsts[-1])
    where = f"in {to}" if to else "later on"
    note(
        f"Found {counted(n_pairs, 'pair')} with a similarity of at least {threshold:g}. "
        f"Rows with a match {where}: {n_matched:,} of {matrices[0].n_rows:,}."
    )
