"""Which column of a table holds the texts, and which the labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fastml.io.source import Source

Sample: TypeAlias = Callable[[int], list[str]]  # The first cells of the column at a position.

_MOST_NAMES_SHOWN = 30


class Wanted(NamedTuple):
    """The columns that the user named, which must exist, and those that a model remembers, which may."""

    text: str | None = None
    label: str | None = None
    remembered: tuple[str, str] | None = None
    needs_labels: bool = True

    def positions(self, names: Sequence[str]) -> tuple[int | None, int | None]:
        """Where the text and the label column are among `names`, going by name alone."""
        old_text, old_label = self.remembered or ("text", "label")
        text = _position(names, [old_text, "text"] if self.text is None else [self.text])
        label = _position(names, [old_label, "label"] if self.label is None else [self.label])
        return text, label


class Choice(NamedTuple):
    """The positions of the columns to read, and their names if there are both."""

    text: int
    label: int | None
    names: tuple[str, str] | None


def choose_columns(source: Source, names: Sequence[str], sample: Sample, wanted: Wanted) -> Choice:
    """Choose by name or, in a table of two columns, by what they hold."""
    text, label = wanted.positions(names)
    for flag, name, position in ("--text", wanted.text, text), ("--label", wanted.label, label):
        if name is not None and position is None:
            raise source.error(f"{flag} names {name!r}, but the columns are {_listed(names)}.")
        if position is not None and names.count(names[position]) > 1:
            raise source.error(f"Several columns are called {names[position]!r}. Rename all but one.")

    if not wanted.needs_labels and (text is not None or (len(names) == 1 and label is None)):
        return Choice(text or 0, None, None)
    if text is None or label is None:
        text, label = _complete_pair(names, sample, text, label)
    if text is None or label is None:
        raise source.error(_how_to_choose(names, text is None, label is None and wanted.needs_labels))
    if text == label:
        raise source.error(f"The column {names[text]!r} cannot be both text and label. Check --text and --label.")
    return Choice(text, label, (names[text], names[label]))


def _position(names: Sequence[str], choices: list[str]) -> int | None:
    folded = [name.strip().casefold() for name in names]
    for choice in choices:
        if choice in names:
            return names.index(choice)
        if choice.strip().casefold() in folded:
            return folded.index(choice.strip().casefold())
    return None


def _complete_pair(
    names: Sequence[str], sample: Sample, text: int | None, label: int | None
) -> tuple[int | None, int | None]:
    # pandas writes its row numbers under no name or under one of these.
    pair = [at for at, name in enumerate(names) if name and not name.startswith(("__index_level_", "Unnamed: "))]
    if len(pair) != 2 or not {text, label} <= {None, *pair}:
        return text, label
    other = dict(zip(pair, reversed(pair), strict=True))
    if text is not None:
        return text, other[text]
    if label is None:  # Labels are plain to see if they repeat, and are less varied or shorter than the texts.
        cells = {at: sample(at) for at in pair}
        label = min(pair, key=lambda at: (len(set(cells[at])), sum(map(len, cells[at]))))
        if len(set(cells[label])) > 0.75 * len(cells[label]):
            return None, None
    has_words = any(letter.isalpha() for cell in sample(other[label]) for letter in cell)
    return (other[label] if has_words else None), label


def _how_to_choose(names: Sequence[str], lacks_text: bool, lacks_label: bool) -> str:
    if len(names) == 1 and lacks_label:
        return (
            f"Found only the column {_listed(names)}. Each row needs a text and a label, "
            "with a tab, comma or semicolon between them, or a label that starts with __label__."
        )
    roles = ["text"] * lacks_text + ["label"] * lacks_label
    return (
        f"Cannot tell which column holds the {' and which the '.join(roles)}. The columns are {_listed(names)}. "
        f"Choose with {' and '.join(f'--{role}' for role in roles)}, or add a header row if these are not names."
    )


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name if len(name) <= 60 else f"{name[:57]}...") for name in names[:_MOST_NAMES_SHOWN]]
    n_more = len(names) - len(shown)
    return (", ".join(shown) or "none") + (f" and {n_more:,} more" if n_more else "")
