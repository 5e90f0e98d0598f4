"""`fastml train`"""

import os
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fastml.cli import options
from fastml.cli.output import escaped, show, table

if TYPE_CHECKING:
    from fastml.text.classifier import TextClassifier


@click.command()
@click.argument("file", type=options.FILE)
@click.option("-o", "--output", metavar="MODEL", type=options.FILE, required=True, help="Where to save the model.")
@options.text
@options.label
@options.encoding
@click.option("--char-ngrams", is_flag=True, help="Also use pieces of words, for names, codes and misspellings.")
@click.option("--word-shapes", is_flag=True, help="Also use capitals and digits, as in URGENT and v1agra.")
@click.option("--seed", metavar="N", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed.")
@options.threads
def train(
    file: Path,
    output: Path,
    text: str | None,
    label: str | None,
    encoding: str,
    char_ngrams: bool,
    word_shapes: bool,
    seed: int,
    threads: int | None,
) -> None:
    """Learn a classifier from a file of labelled texts.

    FILE is CSV, TSV, JSON Lines, Parquet or fastText's __label__ lines, plain or compressed.
    """
    start = time.perf_counter()
    _check_paths(file, output)
    from fastml.cli.models import announcing_compilation
    from fastml.text.classifier import TextClassifier

    model = TextClassifier(char_ngrams=char_ngrams, word_shapes=word_shapes, random_state=seed)
    with announcing_compilation():
        model.set_params(n_jobs=threads, verbose=True).fit_file(file, text=text, label=label, encoding=encoding)
    model.set_params(n_jobs=None, verbose=False).save(output)  # The model should not depend on where it was made.
    seconds = time.perf_counter() - start
    show(*_summary(model), "", f"Saved {escaped(output)} ({_size(output.stat().st_size)}) in {seconds:.1f} s.")


def _check_paths(file: Path, output: Path) -> None:
    """Fail now, and not after the training."""
    from fastml.core.model_file import may_be_model

    source = file.stat()
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give -o the name of a file, such as {output / 'my.model'}.")
    if output.exists() and os.path.samestat(source, output.stat()):
        raise ValueError(f"{output} is the training file, and the model would replace it. Give -o another name.")
    if output.is_file() and output.suffix != ".model" and not may_be_model(output):
        raise ValueError(f"{output} exists and is not a model, so it is not replaced. Give -o another name.")
    if output.is_file() or not output.exists():
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(output)).parent).close()
        except OSError as error:
            raise ValueError(f"Cannot write {output}: {error.strerror}. Give -o a place in another folder.") from None


def _summary(model: "TextClassifier") -> list[str]:
    columns = " (text: {!r}, label: {!r})".format(*model.columns_) if model.columns_ else ""
    learned = f"Trained on {model.n_examples_:,} rows in {len(model.classes_):,} classes{columns}."
    if (scores := model.held_out_) is None:
        return [learned, "There are too few rows to measure a held-out accuracy."]
    rows = [
        (f"{scores.examples:,} held-out rows", "accuracy", "macro-F1"),
        ("this model", f"{scores.accuracy:.4f}", f"{scores.macro_f1:.4f}"),
        ("majority baseline", f"{scores.majority_accuracy:.4f}", f"{scores.majority_macro_f1:.4f}"),
    ]
    return [learned, "", *table(rows)]


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"
