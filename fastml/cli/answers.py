"""A model's answers as lines of output."""

import json
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import click
import numpy as np

from fastml.core.display import escaped
from fastml.core.labels import owners
from fastml.core.memory import Array
from fastml.pipeline.classifier import ranked_codes, top_codes
from fastml.pipeline.kinds import spellings_of, task_of


def answerer(model: Any, top: int | None, as_json: bool) -> Callable[[Any], list[str]]:
    """The function from X to one line for each row."""
    task = task_of(model)
    if task in ("regress", "rank"):
        if top is not None:
            raise click.UsageError("--top needs a classifier, and this model predicts numbers.")
        form = '{{"label": {!r}}}' if as_json else "{!r}"
        return lambda X: list(map(form.format, _rounded(model.predict(X))))
    names = spellings_of(model)
    if as_json and not hasattr(model, "spellings_"):
        names = model.classes_.tolist()
    labels = np.array(list(map(json.dumps if as_json else escaped, names)), object)
    if task == "classify" and top is None:
        return lambda X: _single(labels, as_json, model.predict_proba(X))
    return partial(_several, model, labels, top, as_json)


def _single(labels: Array, as_json: bool, probabilities: Array) -> list[str]:
    best = labels[probabilities.argmax(axis=1)].tolist()
    if not as_json:
        return best
    return list(map('{{"label": {}, "probability": {}}}'.format, best, probabilities.max(axis=1).round(6).tolist()))


def _several(model: Any, labels: Array, top: int | None, as_json: bool, X: Any) -> list[str]:
    probabilities = model.predict_proba(X)
    if top is None:
        codes, offsets = ranked_codes(probabilities, model.is_chosen(probabilities))
    else:
        table, _ = top_codes(probabilities, top)
        codes, offsets = table.ravel(), np.arange(len(table) + 1) * table.shape[1]
    chosen, spans = labels[codes].tolist(), list(pairwise(offsets.tolist()))
    if not as_json:
        return [",".join(chosen[start:stop]) for start, stop in spans]
    chances = probabilities[owners(offsets), codes].round(6).tolist()
    return [
        f'{{"label": [{", ".join(chosen[start:stop])}], "probability": {chances[start:stop]}}}' for start, stop in spans
    ]


def _rounded(numbers: Array) -> list[float]:
    """Nine digits hold all that the weights know."""
    return [float(f"{number:.9g}") for number in numbers.tolist()]
