"""From a model and labelled rows to a page on disk."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastml.core.files import StrPath, replacing
from fastml.core.labels import Labels
from fastml.core.memory import Array
from fastml.core.model_file import load
from fastml.core.ranking import check_queries
from fastml.features.texts import as_list_or_arrow
from fastml.report.labels import LabelFindings
from fastml.report.markup import Html, name, tag
from fastml.report.measuring import Runs, tallied
from fastml.report.numbers import NumberFindings, RankFindings
from fastml.text.frames import inputs_of
from fastml.text.model import TextModel
from fastml.training.kinds import task_of
from fastml.training.model import PipelineModel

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
    if not isinstance(model, PipelineModel):
        raise ValueError(
            f"A report needs a model like those of fastml train, not a {type(model).__name__}. "
            "To report on another classifier of texts, fit it as TextClassifier(classifier=...)."
        )
    model._check_fitted()
    if query_id is not None and task_of(model) != "rank":
        raise ValueError("query_id is only for a model that ranks. Leave it out.")
    return write_page(model, _runs(model, X, y, query_id), path, type(model).__name__ if title is None else title)


def write_page(model: Any, runs: Runs, path: StrPath, title: str, sources: Sequence[Path] = ()) -> dict[str, Any]:
    """Return the scores. `sources` are the files and folders that the model and the rows come from."""
    _check_replaceable(Path(path), sources)
    with replacing(path) as file:  # Opened first, so that a bad place fails before the work.
        findings: Any = _FINDINGS[task_of(model)](model)
        report = tallied(model, runs, findings.add)
        scores = report.scores()
        if not scores["examples"]:
            raise ValueError("There are no rows to report on.")
        file.write(_document(title, findings.sections(report, scores)).encode(errors="backslashreplace"))
    return scores


def _runs(model: Any, X: Any, y: Any, query_id: Any) -> Iterator[tuple[Any, Any, Array]]:
    """Rows in memory, in runs whose probabilities stay small however many labels there are."""
    if is_text := isinstance(model, TextModel):
        names = model.columns_.inputs if model.columns_ else ["text"]
        X = dict(zip(names, map(as_list_or_arrow, inputs_of(X, model.columns_)), strict=True))
    blocks, sizes = zip(*model._reader.blocks(X, 1), strict=True)
    n_rows, size = sum(sizes), max(1, _MOST_SCORES // len(getattr(model, "classes_", [0])))
    targets, queries = model._targets(y, n_rows), check_queries(query_id, n_rows)
    if task_of(model) == "classify" and targets.offsets is not None:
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
