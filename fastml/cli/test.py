"""`fastml test`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fastml.cli import options
from fastml.cli.output import counted, note, show, table
from fastml.core.progress import progress_bar

_TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "log_loss": "log loss",
    "calibration_error": "calibration error",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
}
_MOST_LABELS_NAMED = 5


@click.command()
@options.model
@click.argument("file", type=options.FILE)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the tables.")
@options.text
@options.label
@options.encoding
@options.threads
def test(
    model_path: Path, file: Path, as_json: bool, text: str | None, label: str | None, encoding: str, threads: int | None
) -> None:
    """Measure a model on a file of labelled texts."""
    from fastml.cli.models import announcing_compilation, load_classifier
    from fastml.evaluation.report import report
    from fastml.io.columns import Wanted
    from fastml.io.labelled import labelled_parts

    def parts(wanted: Wanted) -> Iterator[tuple[Any, Any]]:
        n_unlabelled = 0
        with progress_bar("Testing", None, "rows") as advance:
            for part in labelled_parts(file, wanted, encoding):
                yield part.texts, part.labels
                n_unlabelled += part.n_unlabelled
                advance(len(part.labels))
        if n_unlabelled:
            note(f"Warning: {file}: Left out {counted(n_unlabelled, 'row')} without a label.")

    with announcing_compilation():
        model = load_classifier(model_path, threads)
        scores = report(model, parts(Wanted(text, label, model.columns_)))
    if unseen := scores["unseen_labels"]:
        rows = counted(sum(scores["per_class"][name]["support"] for name in unseen), "row")
        names = ", ".join(f"{name!r:.60}" for name in unseen[:_MOST_LABELS_NAMED])
        more = ", ..." * (len(unseen) > _MOST_LABELS_NAMED)
        note(f"Warning: {file}: Labels that training never saw count as errors, in {rows}: {names}{more}")
    show(*([json.dumps(scores, allow_nan=False)] if as_json else score_tables(scores)))


def score_tables(scores: dict[str, Any]) -> list[str]:
    overall = [(title, f"{scores[key]:.4f}") for key, title in _TITLES.items() if scores.get(key) is not None]
    per_class = [
        (name, f"{own['precision']:.4f}", f"{own['recall']:.4f}", f"{own['f1']:.4f}", f"{own['support']:,}")
        for name, own in scores["per_class"].items()
    ]
    return [
        *table([("rows", f"{scores['examples']:,}"), *overall]),
        "",
        *table([("label", "precision", "recall", "F1", "rows"), *per_class]),
    ]
