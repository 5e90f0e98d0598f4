"""`fastml train`"""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import fastml
from fastml.cli import options
from fastml.cli.learners import DEFAULT, LEARNERS, learner_name, text_classifier
from fastml.cli.output import TITLES, figure, file_size, show
from fastml.core.display import escaped, table
from fastml.core.errors import counted

_TEXT_OPTIONS = "text", "category", "label", "weight", "char_ngrams", "word_shapes"
_BASELINES = {"majority_": "majority baseline", "mean_": "always the mean", "random_": "a random order"}


def _check_memory(context: click.Context, option: click.Parameter, size: str | None) -> str | None:
    from fastml.pipeline.budget import bytes_in

    if size is not None and not bytes_in(size):
        raise click.BadParameter(f"{size!r} is not a size with a unit, such as 500MB or 2GB.")
    return size


@click.command()
@options.files
@click.option("-o", "--output", metavar="MODEL", type=options.FILE, required=True, help="Where to save the model.")
@options.text
@options.category
@options.label
@options.weight
@click.option(
    "--task",
    type=click.Choice(["classify", "multilabel", "regress", "rank"]),
    help="What the labels are.  [default: classes, or sets where the format has lists]",
)
@click.option(
    "--learner",
    metavar="NAME",
    type=learner_name,
    default=DEFAULT,
    help=f"The classifier for texts: {', '.join(LEARNERS)}.  [default: {DEFAULT}]",
)
@click.option(
    "--valid",
    metavar="FILE",
    multiple=True,
    type=options.FILE,
    help="Rows to calibrate and score on, and not to learn.",
)
@click.option(
    "--memory",
    metavar="SIZE",
    callback=_check_memory,
    help="Such as 2GB. Rows that do not fit wait on disk.  [default: half of the machine's]",
)
@options.encoding
@options.char_ngrams
@options.word_shapes
@options.seed
@options.threads
def train(
    files: tuple[Path, ...],
    output: Path,
    task: str | None,
    learner: str,
    valid: tuple[Path, ...],
    memory: str | None,
    encoding: str,
    seed: int,
    threads: int | None,
    **for_texts: Any,
) -> None:
    """Learn a model from files of labelled rows.

    FILE is CSV, TSV, JSON Lines, Parquet, fastText's __label__ lines or svmlight, plain or compressed, or a folder
    with one subfolder of text files for each class.
    """
    start = time.perf_counter()
    _check_paths(files, valid, output)
    from fastml.cli.models import announcing_compilation

    model, arguments = _choose_model([*files, *valid], task, learner, seed, for_texts)
    with announcing_compilation():
        model.set_params(memory=memory, random_state=seed, n_jobs=threads, verbose=True)
        model.fit_file(files, valid=valid or None, encoding=encoding, **arguments)
    # The model should not depend on where it was made.
    model.set_params(memory=None, n_jobs=None, verbose=False).save(output)
    seconds = time.perf_counter() - start
    show(
        _learnt(model),
        *_scores(model),
        "",
        f"Saved {escaped(output)} ({file_size(output.stat().st_size)}) in {seconds:.1f} s.",
    )


def _check_paths(files: Sequence[Path], valid: Sequence[Path], output: Path) -> None:
    """Fail now, and not after the training."""
    from fastml.core.model_file import may_be_model
    from fastml.io.source import status_of

    sources = [status_of(file) for file in (*files, *valid)]
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give -o the name of a file, such as {output / 'my.model'}.")
    if output.exists() and any(os.path.samestat(source, output.stat()) for source in sources):
        raise ValueError(f"{output} is the training file, and the model would replace it. Give -o another name.")
    if output.is_file() and output.suffix != ".model" and not may_be_model(output):
        raise ValueError(f"{output} exists and is not a model, so it is not replaced. Give -o another name.")
    if output.is_file() or not output.exists():
        try:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(output)).parent).close()
        except OSError as error:
            raise ValueError(f"Cannot write {output}: {error.strerror}. Give -o a place in another folder.") from None


def _choose_model(
    files: Sequence[Path], task: str | None, learner: str, seed: int, for_texts: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """An unfitted model, and the arguments of its `fit_file` that only it takes."""
    from fastml.io.svmlight import is_svmlight

    arguments = {} if task in ("regress", "rank") else {"task": task}
    sparse = [file for file in files if is_svmlight(file)]
    if learner != DEFAULT and (sparse or task not in (None, "classify")):
        raise click.UsageError(f"--learner {learner} needs texts with one label each. Leave it out for other tasks.")
    if not sparse:
        if task == "rank":
            raise ValueError(f"{files[0]}: --task rank needs an svmlight file with query ids, as in: 2 qid:7 1:0.5")
        rules = {name: for_texts.pop(name) for name in ("char_ngrams", "word_shapes")}
        model = fastml.TextRegressor() if task == "regress" else text_classifier(learner, seed)
        return model.set_params(**rules), arguments | for_texts
    if other := next((file for file in files if file not in sparse), None):
        raise ValueError(f"{sparse[0]} is an svmlight file, and {other} is not. A model learns from one kind.")
    if given := next((name for name in _TEXT_OPTIONS if for_texts[name]), None):
        raise ValueError(
            f"{sparse[0]}: An svmlight file has no texts or columns. Leave out --{given.replace('_', '-')}."
        )
    kinds: dict[str | None, Any] = {"regress": "SparseRegressor", "rank": "SparseRanker"}
    return getattr(fastml, kinds.get(task, "SparseClassifier"))(), arguments


def _learnt(model: Any) -> str:
    line = f"Trained on {counted(model.n_examples_, 'row')}"
    if hasattr(model, "classes_"):
        line += (
            f" with {counted(len(model.classes_), 'label')}"
            if model.is_multilabel_
            else f" in {len(model.classes_):,} classes"
        )
    if columns := getattr(model, "columns_", None):
        roles = ("text", columns.text), ("category", columns.category), ("label", [columns.label])
        line += f" ({', '.join(f'{role}: ' + ' + '.join(map(repr, names)) for role, names in roles if names)})"
    return f"{line}."


def _scores(model: Any) -> list[str]:
    if model.held_out_ is None:
        return ["There are too few rows to measure the model on held-out ones."]
    scores = model.held_out_._asdict()
    prefix = next(prefix for prefix in _BASELINES if model.held_out_._fields[-1].startswith(prefix))
    keys = [key for key in scores if prefix + key in scores]
    rows = [
        (f"{scores['examples']:,} held-out rows", *(TITLES[key] for key in keys)),
        ("this model", *(figure(key, scores[key]) for key in keys)),
        (_BASELINES[prefix], *(figure(key, scores[prefix + key]) for key in keys)),
    ]
    threshold = getattr(model, "threshold_", None)
    return [
        "",
        *table(rows),
        *([] if threshold is None else ["", f"A label is named from a probability of {threshold}."]),
    ]
