"""`fastml test`: evaluate a model on labelled files."""

import json
from pathlib import Path
from typing import Any

import click

from fastml.cli import options
from fastml.cli.console import announcing_compilation, note, show
from fastml.core.display import table
from fastml.core.errors import counted, listed
from fastml.evaluation.formatting import METRIC_TITLES, format_metric
from fastml.runtime.files import StrPath, described


@click.command()
@options.model
@options.files
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the tables.")
@click.option(
    "--report",
    metavar="PAGE",
    type=options.FILE,
    help="Also write an HTML page with charts and the worst errors. It quotes the texts.",
)
@options.text
@options.category
@options.embedding
@options.label
@options.missing
@options.label_separator
@options.encoding
@options.threads
def test(
    model_path: Path,
    files: tuple[StrPath, ...],
    as_json: bool,
    report: Path | None,
    missing: tuple[str, ...],
    label_separator: str | None,
    encoding: str,
    threads: int | None,
    **columns: Any,
) -> None:
    """Evaluate a model on files of labelled rows. A FILE of - is standard input."""
    from fastml.core.label_format import LabelFormat
    from fastml.io.column_spec import ColumnSpec
    from fastml.tools.evaluate import evaluate
    from fastml.tools.input_files import labelled_file_batches
    from fastml.tools.model_loading import load_model

    if report == Path("-"):
        raise click.UsageError("--report needs the name of a file, such as report.html.")
    with announcing_compilation():
        model = load_model(model_path, threads, verbose=True)
        batches = labelled_file_batches(
            model, files, ColumnSpec(**columns), LabelFormat.of(None, label_separator, missing), encoding
        )
        if report is None:
            scores = evaluate(model, batches).scores()
        else:
            from fastml.tools.report.page import write_page

            # Reports get shared, so the title leaves out the folders.
            title = f"{model_path.name} on {described([Path(str(file)).absolute().name for file in files])}"
            scores = write_page(model, batches, report, title, sources=[model_path, *map(Path, files)])
    if unseen := scores.get("unseen_labels"):
        rows = counted(sum(scores["per_class"][name]["support"] for name in unseen), "row")
        problem = f"Labels that training never saw count as errors, in {rows}: {listed(unseen)}"
        note(f"Warning: {described(files)}: {problem}")
    show(*([json.dumps(scores, allow_nan=False)] if as_json else score_tables(scores)))


def score_tables(scores: dict[str, Any]) -> list[str]:
    overall = table(
        (METRIC_TITLES[key], format_metric(key, value))
        for key, value in scores.items()
        if key in METRIC_TITLES and value is not None
    )
    if "per_class" not in scores:
        return overall
    per_class = [
        (name, *(format_metric(key, metrics[key]) for key in ("precision", "recall", "f1", "support")))
        for name, metrics in scores["per_class"].items()
    ]
    return [*overall, "", *table([("label", "precision", "recall", "F1", "rows"), *per_class])]
