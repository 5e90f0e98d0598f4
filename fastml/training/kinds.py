"""What a fitted model of the pipeline does, as the command line names it."""

from typing import Any


def task_of(model: Any) -> str:
    """The value of `--task` that gives such a model."""
    if hasattr(model, "classes_"):
        return "multilabel" if model.is_multilabel_ else "classify"
    return "rank" if model._is_ranker else "regress"


def spellings_of(model: Any) -> list[str]:
    return getattr(model, "spellings_", None) or list(map(str, model.classes_.tolist()))
