"""From a model and labelled rows to a page on disk."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastml.auto.base import AutoEstimator
from fastml.core.labels import Labels
from fastml.core.model_file import load
from fastml.core.ranking import check_queries
from fastml.features.column_selection import select_columns
from fastml.features.texts import as_list_or_arrow
from fastml.runtime.arrays import Array
from fastml.runtime.files import StrPath, atomic_write
from fastml.tools.evaluate import Runs, tallied
from fastml.tools.report.classification import LabelFindings
from fastml.tools.report.markup import Html, name, tag
from fastml.tools.report.regression_and_ranking import NumberFindings, RankFindings
from fastml.training.fitted_model import FittedModel
from fastml.training.tasks.label_spec import LabelSpec
from fastml.training.tasks.ranking import RankingSpec
from fastml.training.tasks.regression import NumberSpec

_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="fastml">'
_FINDINGS = {"classify": LabelFindings, "multilabel": LabelFindings, "regress": NumberFindings, "rank": RankFindings}
_MOST_SCORES = 2**21


def write_report(
    model: Any, X: Any, y: Any, path: StrPath, *, query_id: Any = None, title: str | None = None
) -> dict[str, Any]:
    """Measure a model on labelled rows, and write one self-contained HTML page that shows where it fails.

    The page quotes some of the texts. The result is what `fastml test --json` prints.

    Args:
        model: A fitted text or sparse model, such as a `TextClassifier`, or anything that `load` takes.
        X, y: Rows that it has not learnt from, in any form that its `fit` takes.
        path: Where to write. An existing file is replaced only if it is a report, or its name ends in .html.
        query_id: For a ranker, each row's query. Without it, all rows are one query.
        title: The page's heading. None is the name of the model's class.
    """
    model = model if hasattr(model, "fit") else load(model)
    if not isinstance(model, AutoEstimator):
        raise ValueError(
            f"A report needs a model like those of fastml train, not a {type(model).__name__}. "
            "To report on another classifier of texts, fit it as TextClassifier(classifier=...)."
        )
    fitted, title = model.model_, type(model).__name__ if title is None else title
    if query_id is not None and fitted.task != "rank":
        raise ValueError("query_id is only for a model that ranks. Leave it out.")
    return write_page(fitted, _runs(fitted, X, y, query_id), path, title)


def write_page(
    model: FittedModel, runs: Runs, path: StrPath, title: str, sources: Sequence[Path] = ()
) -> dict[str, Any]:
    """Return the scores. `sources` are the files and folders that the model and the rows come from."""
    _check_replaceable(Path(path), sources)
    with atomic_write(path) as file:  # Opened first, so that a bad place fails before the work.
        findings: Any = _FINDINGS[model.task](model)
        report = tallied(model, runs, findings.add)
        scores = report.scores()
        if not scores["examples"]:
            raise ValueError("There are no rows to report on.")
        file.write(_document(title, findings.sections(report, scores)).encode(errors="backslashreplace"))
    return scores


def _runs(model: FittedModel, X: Any, y: Any, query_id: Any) -> Iterator[tuple[Any, Any, Array]]:
    """Rows in memory, in runs whose probabilities stay small however many labels there are."""
    if is_text := model.reads_text:
        featurizer = model.table_featurizer
        X = featurizer.as_table(list(map(as_list_or_arrow, select_columns(X, featurizer.columns))))
    blocks, sizes = zip(*model.featurizer.split(X, 1), strict=True)
    n_rows, size = sum(sizes), max(1, _MOST_SCORES // (len(model.label_head.classes) if model.is_classifier else 1))
    spec = LabelSpec() if model.is_classifier else RankingSpec() if model.task == "rank" else NumberSpec()
    targets, queries = spec.check_targets(y, n_rows), check_queries(query_id, n_rows)
    if model.task == "classify" and isinstance(targets, Labels) and targets.offsets is not None:
        raise ValueError("y holds sets of labels, but the model names one class for each row.")
    for start in range(0, n_rows, size):
        stop = min(start + size, n_rows)
        yield (
            {name: column[start:stop] for name, column in X.items()} if is_text else blocks[0][0].between(start, stop),
            targets.between(start, stop) if isinstance(targets, Labels) else targets[start:stop],
            queries[start:stop],
        )


def _check_replaceable(path: Path, sources: Sequence[Path]) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the report a file's name, such as {path / 'report.html'}.")
    target = path.resolve()
    if not path.is_file():
        if folder := next((source for source in sources if source.resolve() in target.parents[1:]), None):
            raise ValueError(f"{path} would count as one of the texts in {folder}. Give the report another place.")
        return
    with path.open("rb") as file:
        opening = file.read(len(_OPENING))
    if opening == _OPENING.encode():
        return
    if any(source.exists() and (path.samefile(source) or source.resolve() in target.parents) for source in sources):
        raise ValueError(f"{path} is the model or a data file, and the report would replace it. Give it another name.")
    if opening and target.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{path} exists and is not a web page, so it is not replaced. Give the report another name.")


def _document(title: str, sections: list[Html | None]) -> str:
    """The policy allows the one style sheet and nothing else: no script, and no request."""
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    header = tag("header", tag("p", "fastml test report"), tag("h1", name(title, 200)))
    return (
        f'{_OPENING}<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{style}</style></head>\n{tag('body', header, tag('main', sections))}</html>\n"
    )
