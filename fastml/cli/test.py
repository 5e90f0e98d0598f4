"""`fastml test`"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastml.cli import options
from fastml.cli.output import TITLES, figure, note, show
from fastml.core.display import table
from fastml.core.errors import counted
from fastml.core.progress import progress_bar

if TYPE_CHECKING:
    from fastml.cli.inputs import Run

_MOST_LABELS_NAMED = 5


@click.command()
@options.model
@options.files
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the tables.")
@options.text
@options.category
@options.label
@options.encoding
@options.threads
def test(
    model_path: Path,
    files: tuple[Path, ...],
    as_json: bool,
    text: tuple[str, ...],
    category: tuple[str, ...],
    label: str | None,
    encoding: str,
    threads: int | None,
) -> None:
    """Measure a model on files of labelled rows."""
    from fastml.cli.inputs import labelled_runs
    from fastml.cli.models import announcing_compilation, load_model
    from fastml.core.files import described
    from fastml.io.columns import Wanted

    with announcing_compilation():
        model = load_model(model_path, threads)
        scores = measure(model, labelled_runs(model, files, Wanted(text, category, label), encoding))
    if unseen := scores.get("unseen_labels"):
        times = counted(sum(scores["per_class"][name]["support"] for name in unseen), "row")
        names = ", ".join(f"{name!r:.60}" for name in unseen[:_MOST_LABELS_NAMED])
        more = ", ..." * (len(unseen) > _MOST_LABELS_NAMED)
        note(f"Warning: {described(files)}: Labels that training never saw count as errors, in {times}: {names}{more}")
    show(*([json.dumps(scores, allow_nan=False)] if as_json else score_tables(scores)))


def measure(model: Any, runs: Iterable["Run"]) -> dict[str, Any]:
    from fastml.evaluation.report import ClassReport, LabelSetReport, NumberReport, RankReport
    from fastml.pipeline.kinds import spellings_of, task_of

    report: Any = {"classify": ClassReport, "multilabel": LabelSetReport, "regress": NumberReport, "rank": RankReport}
    task = task_of(model)
    report = report[task](*([model.classes_, spellings_of(model)] if hasattr(model, "classes_") else []))
    with progress_bar("Testing", None, "rows") as advance:
        for X, targets, query_ids in runs:
            answers = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
            if task == "multilabel":
                report.add(answers, model.is_chosen(answers), targets)
            elif task == "classify":
                report.add(answers, model.decide(answers), targets)
            elif task == "rank":
                report.add(answers, targets, query_ids)
            else:
                report.add(answers, targets)
            advance(len(answers))
    return report.scores()


def score_tables(scores: dict[str, Any]) -> list[str]:
    overall = table(
        (TITLES[key], figure(key, value)) for key, value in scores.items() if key in TITLES and value is not None
    )
    if "per_class" not in scores:
        return overall
    per_class = [
        (name, f"{own['precision']:.4f}", f"{own['recall']:.4f}", f"{own['f1']:.4f}", f"{own['support']:,}")
        for name, own in scores["per_class"].items()
    ]
    return [*overall, "", *table([("label", "precision", "recall", "F1", "rows"), *per_class])]
