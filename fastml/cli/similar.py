"""`fastml similar`"""

import sys
from pathlib import Path

import click

from fastml.cli import options
from fastml.cli.console import note, show
from fastml.core.errors import counted
from fastml.runtime.progress import progress_bar

_LINES_AT_ONCE = 2**16


def _check_threshold(context: click.Context, option: click.Parameter, threshold: float) -> float:
    if not 0 < threshold <= 1:
        raise click.BadParameter(f"{threshold} is not a similarity above 0 and at most 1, such as 0.9.")
    return threshold


def _with_columns(files: list[Path | None], text: tuple[str, ...]) -> list[tuple[Path | None, tuple[str, ...]]]:
    """Beside a table, --text is meant for that alone, and the other file may be plain lines."""
    from fastml.io.svmlight import is_table_or_folder

    are_tables = [file is not None and is_table_or_folder(file) for file in files]
    return [
        (file, text if is_table or not any(are_tables) else ())
        for file, is_table in zip(files, are_tables, strict=True)
    ]


@click.command()
@options.optional_file
@click.option(
    "--to", metavar="FILE", multiple=True, type=options.FILE, help="Pair the rows with those of this file instead."
)
@click.option(
    "--threshold",
    metavar="S",
    type=float,
    default=0.9,
    show_default=True,
    callback=_check_threshold,
    help="The least similarity to print. 1 finds only copies.",
)
@options.text
@options.encoding
@options.threads
def similar(
    file: Path | None, to: tuple[Path, ...], threshold: float, text: tuple[str, ...], encoding: str, threads: int | None
) -> None:
    """Print the pairs of rows that are nearly the same.

    Each line has two row numbers, from 1, and the cosine of the two texts' words and word pairs. With --to, the first
    row is in FILE and the second in the other file. FILE is anything that predict reads, or - for standard input.
    """
    if len(to) > 1:
        raise click.UsageError(f"--to takes one file, and was given {len(to)}.")
    files = [file, *(None if other == Path("-") else other for other in to)]
    if files == [None, None]:
        raise click.UsageError("Standard input can be only one of the two files.")
    from fastml.cli.inputs import whole_input
    from fastml.cli.models import announcing_compilation
    from fastml.runtime.threads import thread_count
    from fastml.tools.near_duplicates import comparable_rows, similar_pairs

    n_threads, n_pairs, n_matched, n_done = thread_count(threads), 0, 0, 0
    with announcing_compilation():
        sides = comparable_rows(
            [whole_input(*side, encoding, n_threads) for side in _with_columns(files, text)], n_threads
        )
        with progress_bar("Comparing", sides[0].n_rows, "rows", wanted=not sys.stdout.isatty()) as advance:
            for firsts, seconds, cosines in similar_pairs(sides, threshold, n_threads):
                for start in range(0, len(firsts), _LINES_AT_ONCE):
                    part = slice(start, start + _LINES_AT_ONCE)
                    columns = (firsts[part] + 1).tolist(), (seconds[part] + 1).tolist(), cosines[part].tolist()
                    show("\n".join(map("{}\t{}\t{:.4f}".format, *columns)))
                n_pairs, n_matched = n_pairs + len(firsts), n_matched + 1 + int((firsts[1:] != firsts[:-1]).sum())
                advance(int(firsts[-1]) - n_done)
                n_done = int(firsts[-1])
    where = f"in {to[0]}" if to else "later on"
    note(
        f"Found {counted(n_pairs, 'pair')} with a similarity of at least {threshold:g}. "
        f"Rows with a match {where}: {n_matched:,} of {sides[0].n_rows:,}."
    )
