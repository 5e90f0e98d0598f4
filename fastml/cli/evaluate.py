"""`fastml test`"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastml.cli import options
from fastml.cli.console import note, show
from fastml.core.display import listed, table
from fastml.core.errors import counted
from fastml.evaluation.formatting import METRIC_TITLES, format_metric
from fastml.runtime.progress import progress_bar

if TYPE_CHECKING:
    from fastml.cli.inputs import Run
    from fastml.training.fitted_model import FittedModel


@click.command()
@options.model
@options.files
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the tables.")
@click.option(
    "--report",
    metavar="PAGE",
    type=options.FILE,
    help="Also write an HTML page with charts and the worst mistakes. It quotes the texts.",
)
@options.text
@options.category
@options.label
@options.encoding
@options.threads
def test(
    model_path: Path,
    files: tuple[Path, ...],
    as_json: bool,
    report: Path | None,
    text: tuple[str, ...],
    category: tuple[str, ...],
    label: str | None,
    encoding: str,
    threads: int | None,
) -> None:
    """Measure a model on files of labelled rows."""
    from fastml.cli.inputs import labelled_runs
    from fastml.cli.models import announcing_compilation, load_model
    from fastml.io.column_spec import ColumnSpec
    from fastml.runtime.files import described

    if report == Path("-"):
        raise click.UsageError("--report needs the name of a file, such as report.html.")
    with announcing_compilation():
        model = load_model(model_path, threads)
        runs = labelled_runs(model, files, ColumnSpec(text, category, label), encoding)
        if report is None:
            scores = measure(model, runs)
        else:
            from fastml.tools.report.page import write_page

            # Pages get passed around, so folders' names stay out of them.
            title = f"{model_path.name} on {described([file.absolute().name for file in files])}"
            scores = write_page(model, _with_progress(runs), report, title, sources=[model_path, *files])
    if unseen := scores.get("unseen_labels"):
        times = counted(sum(scores["per_class"][name]["support"] for name in unseen), "row")
        note(
            f"Warning: {described(files)}: Labels that training never saw count as errors, in {times}: {listed(unseen)}"
        )
    show(*([json.dumps(scores, allow_nan=False)] if as_json else score_tables(scores)))


def measure(model: "FittedModel", runs: Iterable["Run"]) -> dict[str, Any]:
    from fastml.tools.evaluate import tallied

    return tallied(model, _with_progress(runs)).scores()


def _with_progress(runs: Iterable["Run"]) -> Iterator["Run"]:
    from fastml.core.labels import Labels

    with progress_bar("Testing", None, "rows") as advance:
        for run in runs:
            yield run
            advance(run.targets.n_rows if isinstance(run.targets, Labels) else len(run.targets))


def score_tables(scores: dict[str, Any]) -> list[str]:
    overall = table(
        (METRIC_TITLES[key], format_metric(key, value))
        for key, value in scores.items()
        if key in METRIC_TITLES and value is not None
    )
    if "per_class" not in scores:
        return overall
    per_class = [
        (name, f"{own['precision']:.4f}", f"{own['recall']:.4f}", f"{own['f1']:.4f}", f"{own['support']:,}")
        for name, own in scores["per_class"].items()
    ]
    return [*overall, "", *table([("label", "precision", "recall", "F1", "rows"), *per_class])]
