"""`fastml explain`"""

import sys
from pathlib import Path
from typing import Any

import click

from fastml.cli import options
from fastml.cli.output import note, show
from fastml.core.display import escaped, table

_MOST_FOR, _MOST_AGAINST = 10, 5


@click.command()
@options.model
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
def explain(model_path: Path, texts: tuple[str, ...]) -> None:
    """Show the words that decide the answer for a text.

    Without TEXT, all of standard input is the text. A model of several columns takes one TEXT for each, in order.
    """
    from fastml.cli.models import announcing_compilation, load_model
    from fastml.text.model import TextModel

    with announcing_compilation():
        model = load_model(model_path)
        if not isinstance(model, TextModel):
            raise ValueError(f"{model_path}: The model reads svmlight files, so it has no words to show.")
        names = model.columns_.inputs if model.columns_ else ("text",)
        if max(len(texts), 1) != len(names):
            wanted = "one TEXT" if len(names) == 1 else f"one TEXT for each of {', '.join(map(repr, names))}"
            raise click.UsageError(f"The model takes {wanted}. Put quotes around a text with spaces.")
        try:  # Python passes on the bytes of an argument that it could not decode, as surrogates.
            cells = [text.encode(errors="surrogateescape").decode() for text in texts] or [_piped_bytes().decode()]
        except UnicodeError:
            raise ValueError("The text is not UTF-8. Convert it first, for example with iconv.") from None
        show(*explanation(model, dict(zip(names, cells, strict=True))))


def _piped_bytes() -> bytes:
    from fastml.features.texts import MAX_TEXT_BYTES

    if sys.stdin.isatty():
        note("Type the text. Ctrl-D ends.")
    content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"Standard input is read as one text, and is longer than {MAX_TEXT_BYTES >> 20} MiB.")
    return content


def explanation(model: Any, row: str | dict[str, str]) -> list[str]:
    """The label or the number, and the words that speak most for and against it."""
    if hasattr(model, "classes_"):
        verdict, form = _verdict(model, row), "+.3f"
    else:
        verdict, form = [f"{model.predict([row])[0]:.6g}"], "+.4g"
    words = model.explain(row)
    in_favour = [(word, weight) for word, weight in words if weight > 0][:_MOST_FOR]
    against = [(word, weight) for word, weight in words if weight < 0][-_MOST_AGAINST:]
    if not in_favour and not against:
        return [*verdict, "No word of this text counts in the model."]
    rows = [(word, format(weight, form)) for word, weight in in_favour + against]
    return [*verdict, "", *table([("word", "contribution"), *rows])]


def _verdict(model: Any, row: str | dict[str, str]) -> list[str]:
    """The label, and the reason if it is not the most probable one."""
    label, probability = (cells.item() for cells in model.predict_top([row], 1))
    lines = [f"{escaped(label)} (probability {probability:.3f})"]
    [probabilities] = model.predict_proba([row])
    if probabilities.max() > probability:
        rival = model.classes_.tolist()[probabilities.argmax()]
        lines.append(
            f"{escaped(rival)} is more probable ({probabilities.max():.3f}), "
            f"but is held back to keep a precision of {model.guards_[rival].wanted:g}."
        )
    return lines
