"""Matching the labels in a file to a model's classes, so that "1", "1.0" and "true" all find the class 1."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastml.core.labels import Labels
from fastml.runtime.arrays import Array

_MAX_UNSEEN = 100_000


class LabelMatcher:
    """Encodes labels: the model's classes first, and then unseen labels in order of appearance."""

    def __init__(self, classes: Array, names: list[str] | None) -> None:
        values = classes.tolist()
        self.names = list(map(str, values) if names is None else names)
        self._n_known = len(values)
        self._by_value = {value: code for code, value in enumerate(values) if not isinstance(value, str)}
        aliases = [*enumerate(map(str, values)), *enumerate(self.names)]
        # Labels read from a file are stripped, but classes given in Python may not be.
        self._by_name = {name.strip(): code for code, name in aliases} | {name: code for code, name in aliases}

    @property
    def unseen(self) -> list[str]:
        return self.names[self._n_known :]

    def codes_of_names(self, labels: Labels) -> Array:
        """The code of each of `labels.names`."""
        return np.fromiter(map(self._code, labels.names), np.intp, len(labels.names))

    def _code(self, label: Any) -> int:
        if label in self._by_value:
            return self._by_value[label]
        name = str(label).removesuffix(".0") if isinstance(label, float) else str(label)
        if name not in self._by_name:
            self._by_name[name] = self._match_or_add(name)
        return self._by_name[name]

    def _match_or_add(self, name: str) -> int:
        with suppress(KeyError, ValueError):  # A number or a boolean can be written in several ways.
            return self._by_value[float({"false": "0", "true": "1"}.get(name.lower(), name))]
        if len(self.names) - self._n_known == _MAX_UNSEEN:
            problem = f"There are over {_MAX_UNSEEN:,} labels that training never saw, such as {name!r:.60}."
            raise ValueError(f"{problem} Check that the labels come from the right column.")
        self.names.append(name)
        return len(self.names) - 1
