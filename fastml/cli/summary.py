"""What `fastml train` says of the model that it made."""

from typing import Any

from fastml.core.display import table
from fastml.core.errors import counted
from fastml.evaluation.titles import TITLES, figure
from fastml.training.kinds import spellings_of

_FEW_CLASSES = 10
_BASELINES = {"majority_": "majority baseline", "mean_": "always the mean", "random_": "a random order"}


def summary(model: Any) -> list[str]:
    """Lines, with an empty one after each paragraph."""
    paragraphs = [
        [_learnt(model), *_hint(model), *_tuning(model)],
        _scores(model),
        _size_cost(model),
        _thresholds(model),
    ]
    return [line for paragraph in paragraphs if paragraph for line in (*paragraph, "")]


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


def _hint(model: Any) -> list[str]:
    has_many_classes = hasattr(model, "classes_") and not model.is_multilabel_ and len(model.classes_) > _FEW_CLASSES
    if has_many_classes and all(label.lstrip("+-").isdecimal() for label in spellings_of(model)):
        return ["The labels are whole numbers. If they are amounts, and not names of classes, add --task regress."]
    return []


def _tuning(model: Any) -> list[str]:
    if (tuning := getattr(model, "tuning_", None)) is None:
        return []
    if not tuning.n_trials:
        return ["There are too few rows to tune on, so the defaults stay."]
    title, changes = TITLES[tuning.metric], ", ".join(f"{name}={value}" for name, value in tuning.params.items())
    verdict = f"chose {changes}" if changes else "kept the defaults, since none was clearly better"
    lines = [f"Tried {tuning.n_trials} settings for {title}, and {verdict}."]
    if tuning.score is not None:
        lines.append(f"On held-out rows that had no say in this, {title} is {figure(tuning.metric, tuning.score)}.")
    return lines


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
    if unshrunk := getattr(model, "unshrunk_held_out_", None):
        rows.insert(2, ("before shrinking", *(figure(key, getattr(unshrunk, key)) for key in keys)))
    return table(rows)


def _size_cost(model: Any) -> list[str]:
    if getattr(model, "max_size", None) is None or model.held_out_ is None:
        return []
    if (before := model.unshrunk_held_out_) is None:
        return [f"The model fits in {model.max_size} as it is."]
    key, change = before._fields[1], model.held_out_[1] - before[1]
    sign = "+" * (change >= 0)
    return [f"Shrinking to {model.max_size} changed the held-out {TITLES[key]} by {sign}{figure(key, change)}."]


def _thresholds(model: Any) -> list[str]:
    lines = []
    if getattr(model, "threshold_", None) is not None:
        lines.append(f"A label is named from a probability of {model.threshold_}.")
    for value, guard in getattr(model, "guards_", {}).items():
        label = spellings_of(model)[model.classes_.tolist().index(value)]
        promise = "holds" if guard.is_assured else "may not hold"
        rule = f"is named from a probability of {guard.threshold:.4g}, which {promise} a precision of {guard.wanted:g}"
        lines.append(
            f"{label!r} {rule if guard.threshold <= 1 else 'is never named: no threshold was precise enough'}."
        )
        if guard.recall is not None:
            rows = f"{counted(guard.examples, 'row')} kept out of training, {guard.support:,} with that label"
            lines.append(f"That leaves a recall of {guard.recall:.4f}, on {rows}.")
    return lines
