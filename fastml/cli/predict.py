"""`fastml predict`"""

import sys
from pathlib import Path

import click

from fastml.cli import options
from fastml.cli.output import show
from fastml.core.progress import progress_bar


@click.command()
@options.model
@options.optional_file
@click.option("--top", metavar="K", type=click.IntRange(1), help="Print the K most probable labels of each row.")
@click.option("--json", "as_json", is_flag=True, help="Print an object with the label and its probability.")
@options.text
@options.category
@options.encoding
@options.threads
def predict(
    model_path: Path,
    file: Path | None,
    top: int | None,
    as_json: bool,
    text: tuple[str, ...],
    category: tuple[str, ...],
    encoding: str,
    threads: int | None,
) -> None:
    """Print the answer for each row of a file, in order.

    FILE is anything that train reads, with or without labels, or a .txt file with one text in each line.
    Without FILE, or if it is -, the lines come from standard input.
    """
    from fastml.cli.answers import answerer
    from fastml.cli.inputs import input_runs
    from fastml.cli.models import announcing_compilation, load_model
    from fastml.io.columns import Wanted

    if file is None and (text or category):
        raise click.UsageError("Standard input is read as plain lines, so --text and --category need a FILE.")
    # A bar would get in the way of answers on the terminal, and of a person who types.
    bar = progress_bar("Predicting", None, "rows", wanted=file is not None and not sys.stdout.isatty())
    with announcing_compilation(), bar as advance:
        model = load_model(model_path, threads)
        answer = answerer(model, top, as_json)
        for X in input_runs(model, file, Wanted(text, category), encoding):
            lines = answer(X)
            show("\n".join(lines))
            advance(len(lines))
