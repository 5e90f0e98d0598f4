"""`fastml compare`: cross-validate the learners on a file."""

import math
from typing import Any

import click

from fastml.cli import options
from fastml.cli.console import announcing_compilation, file_size, show
from fastml.cli.learners import BASELINE, DEFAULT, LEARNERS, learner_name, text_classifier
from fastml.core.display import escaped
from fastml.core.errors import counted
from fastml.runtime.files import StrPath

_DEFAULT_TIME_LIMIT = 60


@click.command()
@options.files
@options.text
@options.category
@options.label
@options.weight
@options.group
@options.missing
@click.option("--task", type=click.Choice(["classify"]), help="Treat a label with commas as one class.")
@click.option(
    "--learner",
    "chosen",
    metavar="NAME",
    type=learner_name,
    multiple=True,
    help=f"A learner to try. Repeatable.  [default: {', '.join(LEARNERS)}]",
)
@click.option("--folds", metavar="K", type=click.IntRange(2, 100), default=5, help="The number of folds.  [default: 5]")
@click.option(
    "--time-limit",
    metavar="SECONDS",
    type=click.FloatRange(0),
    help=f"Skip a learner that would take longer.  [default: {_DEFAULT_TIME_LIMIT}, or none with --learner]",
)
@options.encoding
@options.char_ngrams
@options.word_shapes
@options.seed
@options.threads
def compare(
    files: tuple[StrPath, ...],
    missing: tuple[str, ...],
    task: str | None,
    chosen: tuple[str, ...],
    folds: int,
    time_limit: float | None,
    encoding: str,
    char_ngrams: str | bool,
    word_shapes: bool,
    seed: int,
    threads: int | None,
    **columns: Any,
) -> None:
    """Cross-validate the learners of train on the same folds, beside the majority baseline.

    FILE is any file of texts that train reads, with one label for each row.
    """
    from fastml.core.label_format import LabelFormat
    from fastml.io.column_spec import ColumnSpec
    from fastml.io.svmlight import is_svmlight
    from fastml.tools.compare import Comparison, TooSlowError

    if sparse := next(filter(is_svmlight, files), None):
        raise ValueError(f"{sparse}: This is an svmlight file, and compare needs texts.")
    if time_limit is None:
        time_limit = math.inf if chosen else _DEFAULT_TIME_LIMIT
    accuracies, too_slow, failed = {}, [], []
    with announcing_compilation():
        params = {"char_ngrams": char_ngrams, "word_shapes": word_shapes, "n_jobs": threads}
        default = text_classifier(DEFAULT, seed, **params)
        comparison = Comparison(
            files, ColumnSpec(**columns), LabelFormat.of(task, None, missing), encoding, folds, default
        )
        show(f"{counted(comparison.n_rows, 'row')} in {len(comparison.classes):,} classes, over {folds} folds.", "")
        show(_line("learner", "accuracy", "train", "predict", "model"))
        for name in dict.fromkeys([BASELINE, *(chosen or LEARNERS)]):
            model = text_classifier(name, seed, **params)
            try:
                result = comparison.cross_validate(model, math.inf if name in (BASELINE, DEFAULT) else time_limit)
            except TooSlowError as error:
                too_slow.append(f"{name} ({error.seconds:,.0f} s or more)")
            except ValueError as error:
                if name == BASELINE:
                    raise ValueError(f"A fold cannot be learnt. {error}") from None
                failed.append(f"Left out {name}: {escaped(error)}")
            else:
                accuracies[name], times = result.accuracy.mean, (result.fit_seconds, result.predict_seconds)
                accuracy = f"{result.accuracy.mean:.4f} ± {result.accuracy.std:.4f}"
                show(_line(name, accuracy, *(f"{seconds:.2f} s" for seconds in times), file_size(result.model_bytes)))
    show("", *failed)
    if too_slow:
        show(f"Left out as too slow for this file: {', '.join(too_slow)}. Raise --time-limit to try them.")
    show(f"The most accurate: --learner {max(accuracies, key=accuracies.__getitem__)}")


def _line(name: str, accuracy: str, *costs: str) -> str:
    """The widths are fixed, since rows are shown as they finish."""
    return f"{name:{max(map(len, LEARNERS))}}  {accuracy:>15}" + "".join(f"  {cost:>9}" for cost in costs)
