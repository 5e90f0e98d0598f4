"""The names of the columns that a model reads."""

from typing import NamedTuple


class Columns(NamedTuple):
    """Columns of a file or a data frame, by their part in a model."""

    text: tuple[str, ...]
    category: tuple[str, ...] = ()
    label: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.text + self.category
