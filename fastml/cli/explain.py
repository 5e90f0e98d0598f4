"""`fastml explain`"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastml.cli import options
from fastml.cli.console import note, show
from fastml.core.display import escaped, listed, table

if TYPE_CHECKING:
    from fastml.training.fitted_model import FittedModel

_MOST_FOR, _MOST_AGAINST = 10, 5


@click.command()
@options.model
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option("--label", metavar="LABEL", help="Explain this label, and not the answer.")
def explain(model_path: Path, texts: tuple[str, ...], label: str | None) -> None:
    """Show the words that decide the answer for a text.

    Without TEXT, all of standard input is the text. A model of several columns takes one TEXT for each, in order.
    """
    from fastml.cli.models import announcing_compilation, load_model

    with announcing_compilation():
        model = load_model(model_path)
        if not model.reads_text:
            raise ValueError(f"{model_path}: The model reads svmlight files, so it has no words to show.")
        names = model.table_featurizer.input_names
        if max(len(texts), 1) != len(names):
            wanted = "one TEXT" if len(names) == 1 else f"one TEXT for each of {listed(names)}"
            raise click.UsageError(f"The model takes {wanted}. Put quotes around a text with spaces.")
        try:  # Python passes on the bytes of an argument that it could not decode, as surrogates.
            cells = [text.encode(errors="surrogateescape").decode() for text in texts] or [_piped_bytes().decode()]
        except UnicodeError:
            raise ValueError("The text is not UTF-8. Convert it first, for example with iconv.") from None
        if len(texts) == 1 and os.path.isfile(texts[0]):  # noqa: PTH113, since Path raises an error for a long text.
            note(f"Warning: TEXT is the name of a file. To explain what it holds, write: < {texts[0]}")
        show(*explanation(model, dict(zip(names, cells, strict=True)), None if label is None else _code(model, label)))


def _code(model: "FittedModel", label: str) -> int:

    if not model.is_classifier:
        raise click.UsageError("The model predicts numbers, so it takes no --label.")
    if label not in (labels := model.label_names):
        raise click.UsageError(f"The model has no label {label!r}. It has {listed(labels)}.")
    return labels.index(label)


def _piped_bytes() -> bytes:
    from fastml.features.texts import MAX_TEXT_BYTES

    if sys.stdin.isatty():
        note("Type the text. Ctrl-D ends.")
    content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"Standard input is read as one text, and is longer than {MAX_TEXT_BYTES >> 20} MiB.")
    return content


def explanation(model: "FittedModel", row: str | dict[str, str], code: int | None = None) -> list[str]:
    """The answer, or the label with this code, and the words that speak most for and against it."""
    if code is not None:
        verdict, form = [_named(model.label_names[code], model.probabilities([row])[0, code])], "+.3f"
    elif model.is_classifier:
        verdict, form = _verdict(model, row), "+.3f"
    else:
        verdict, form = [f"{model.predict([row])[0]:.6g}"], "+.4g"
    words = model.explain(row, code)
    in_favour = [(word, weight) for word, weight in words if weight > 0][:_MOST_FOR]
    against = [(word, weight) for word, weight in words if weight < 0][-_MOST_AGAINST:]
    if not in_favour and not against:
        return [*verdict, "No word of this text counts in the model."]
    rows = [(word, format(weight, form)) for word, weight in in_favour + against]
    return [*verdict, "", *table([("word", "contribution"), *rows])]


def _named(label: Any, probability: float) -> str:
    return f"{escaped(label)} (probability {probability:.3f})"


def _verdict(model: "FittedModel", row: str | dict[str, str]) -> list[str]:
    """The label, and the reason if it is not the most probable one."""
    code, [probabilities] = model.top_k([row], 1).codes.item(), model.probabilities([row])
    lines, rival = [_named(model.label_names[code], probabilities[code])], int(probabilities.argmax())
    if probabilities[rival] > probabilities[code]:
        lines.append(
            f"{escaped(model.label_names[rival])} is more probable ({probabilities[rival]:.3f}), "
            f"but is held back to keep a precision of {model.label_head.precision_thresholds[rival].wanted:g}."
        )
    return lines
