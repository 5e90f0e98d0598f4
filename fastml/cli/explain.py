"""`fastml explain`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fastml.cli import options
from fastml.cli.output import escaped, note, show, table

if TYPE_CHECKING:
    from fastml.text.classifier import TextClassifier

_MOST_FOR, _MOST_AGAINST = 10, 5


@click.command()
@options.model
@click.argument("text", required=False)
def explain(model_path: Path, text: str | None) -> None:
    """Show the words that decide the label of a text.

    Without TEXT, all of standard input is the text.
    """
    from fastml.cli.models import announcing_compilation, load_classifier

    with announcing_compilation():
        model = load_classifier(model_path)
        try:  # Python passes on the bytes of an argument that it could not decode, as surrogates.
            text = (_piped_bytes() if text is None else text.encode(errors="surrogateescape")).decode()
        except UnicodeError:
            raise ValueError("The text is not UTF-8. Convert it first, for example with iconv.") from None
        show(*explanation(model, text))


def _piped_bytes() -> bytes:
    from fastml.features.texts import MAX_TEXT_BYTES

    if sys.stdin.isatty():
        note("Type the text. Ctrl-D ends.")
    content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"Standard input is read as one text, and is longer than {MAX_TEXT_BYTES >> 20} MiB.")
    return content


def explanation(model: "TextClassifier", text: str) -> list[str]:
    """The predicted label, and the words that speak most for and against it."""
    probabilities = model.predict_proba([text])[0]
    verdict = f"{escaped(model.classes_[probabilities.argmax()])} (probability {probabilities.max():.3f})"
    words = model.explain(text)
    in_favour = [(word, weight) for word, weight in words if weight > 0][:_MOST_FOR]
    against = [(word, weight) for word, weight in words if weight < 0][-_MOST_AGAINST:]
    if not in_favour and not against:
        return [verdict, "No word of this text counts in the model."]
    rows = [(word, f"{weight:+.3f}") for word, weight in in_favour + against]
    return [verdict, "", *table([("word", "contribution"), *rows])]
