"""`fastml predict`"""

import json
import re
import sys
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from fastml.cli import options
from fastml.cli.output import escaped, note, show
from fastml.core.progress import progress_bar

if TYPE_CHECKING:
    from fastml.io.batches import Batch
    from fastml.io.columns import Wanted


@click.command()
@options.model
@click.argument("file", type=options.FILE, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print an object with the label and its probability.")
@options.text
@options.encoding
@options.threads
def predict(
    model_path: Path, file: Path | None, as_json: bool, text: str | None, encoding: str, threads: int | None
) -> None:
    """Print a label for each row of a file, in order.

    FILE is anything that train reads, with or without labels, or a .txt file with one text in each line.
    Without FILE, or if it is -, the lines come from standard input.
    """
    from fastml.cli.models import announcing_compilation, load_classifier
    from fastml.evaluation.report import probabilities_in_runs
    from fastml.io.columns import Wanted
    from fastml.io.formats import read_batches

    is_piped = file is None or file == Path("-")
    if is_piped and text is not None:
        raise click.UsageError("Standard input is read as plain lines, so --text needs a FILE.")
    # A bar would get in the way of answers on the terminal, and of a person who types.
    bar = progress_bar("Predicting", None, "rows", wanted=not is_piped and not sys.stdout.isatty())
    with announcing_compilation(), bar as advance:
        model = load_classifier(model_path, threads)
        wanted = Wanted(text, remembered=model.columns_, needs_labels=False)
        labels = [json.dumps(label) if as_json else escaped(label) for label in model.classes_.tolist()]
        for batch in (
            _piped_lines(encoding, wanted) if file is None or is_piped else read_batches(file, wanted, encoding)
        ):
            for probabilities in probabilities_in_runs(model, batch.texts):
                lines = [labels[code] for code in probabilities.argmax(1).tolist()]
                if as_json:
                    answers = zip(lines, probabilities.max(1).tolist(), strict=True)
                    lines = [f'{{"label": {label}, "probability": {round(best, 6)}}}' for label, best in answers]
                show("\n".join(lines))
                advance(len(lines))


def _piped_lines(encoding: str, wanted: "Wanted") -> Iterator["Batch"]:
    from fastml.io.lines import read_lines
    from fastml.io.source import Pipe

    if sys.stdin.isatty():
        note("Type one text in each line. Ctrl-D ends.")
    pipe = Pipe(cast(BufferedIOBase, sys.stdin.buffer), "standard input", encoding)
    for number, batch in enumerate(read_lines(pipe, needs_labels=False)):
        cells = re.split(r'"?[\t,;|]"?', batch.texts[0].as_py().strip('"')) if number == 0 else []
        if len(cells) > 1 and wanted.positions(cells)[0] is not None:
            pipe.warn("This looks like a header, but each line counts as one text. Pass a table as FILE.", 1)
        yield batch
