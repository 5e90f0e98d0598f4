"""`fastml predict`"""

import sys
from pathlib import Path

import click

from fastml.cli import options
from fastml.cli.console import note
from fastml.cli.standard_input import file_or_standard_input
from fastml.core.errors import counted


@click.command()
@options.model
@options.optional_file
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=options.FILE,
    callback=options.file_or_stdin,
    help="Write a table with probabilities: .parquet, .csv, .tsv or .jsonl. A further .gz or .zst compresses text.",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="A column to pass through, such as an id. It may repeat.")
@click.option("--top", metavar="K", type=click.IntRange(1), help="Give the K most probable labels of each row.")
@click.option("--min-confidence", metavar="P", type=click.FloatRange(0, 1), help="Name no label that is less probable.")
@click.option("--json", "as_json", is_flag=True, help="Print an object with the label and its probability.")
@options.text
@options.category
@options.encoding
@options.threads
def predict(
    model_path: Path,
    file: Path | None,
    output: Path | None,
    keep: tuple[str, ...],
    top: int | None,
    min_confidence: float | None,
    as_json: bool,
    text: tuple[str, ...],
    category: tuple[str, ...],
    encoding: str,
    threads: int | None,
) -> None:
    """Give the answer for each row of a file, in order.

    FILE is anything that train reads, with or without labels, or a .txt file with one text in each line.
    Without FILE, or if it is -, the lines come from standard input.
    """
    from fastml.cli.models import announcing_compilation, load_model
    from fastml.io.column_spec import ColumnSpec
    from fastml.io.writers import JsonLines, PlainLines, output_format_of
    from fastml.tools.batch.predict import PredictionJob

    if file is None and (text or category):
        raise click.UsageError("Standard input is read as plain lines, so --text and --category need a FILE.")
    if file and " " in file.name and not file.suffix and not file.exists():
        raise ValueError(f"{file}: There is no such file. To predict a text, pipe it in, as with echo.")
    if output and not isinstance(output_format_of(output), JsonLines) and as_json:
        raise click.UsageError(f"--json does not go with {output}. Leave it out, or end that name in .jsonl.")
    with announcing_compilation():
        # A bar would get in the way of answers on the terminal, and of a person who types.
        has_bar = file is not None and (output is not None or not sys.stdout.isatty())
        model = load_model(model_path, threads, verbose=has_bar)
        wanted = ColumnSpec(text, category, keep=keep)
        job = PredictionJob(model, file_or_standard_input(file), wanted, top, min_confidence, encoding)
        done = job.save(output) if output else job.write(sys.stdout.buffer, JsonLines() if as_json else PlainLines())
    if output:
        note(f"Wrote {counted(done.rows, 'row')} to {output}.")
    if min_confidence is not None:
        share = f" ({done.abstained / done.rows:.1%})" if done.rows else ""
        note(f"Abstained on {done.abstained:,} of {counted(done.rows, 'row')}{share}.")
