"""Matching test labels to a model's classes, so that 1, "1", "1.0" and "true" all find the class 1 or "1"."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastml.core.errors import listed
from fastml.core.labels import Labels, label_key
from fastml.core.lazy import lazy
from fastml.runtime.arrays import Array

_MAX_UNSEEN = 100_000  # A model with more classes may meet as many unseen labels as it has classes.
_N_SHOWN = 5
_TRUTH_VALUES = {"false": "0", "true": "1", "0": "false", "1": "true"}


class LabelMatcher:
    """Encodes labels: the model's classes first, and then unseen labels in order of appearance."""

    def __init__(self, classes: Array, names: list[str] | None) -> None:
        values = classes.tolist()
        printed = list(map(str, values))
        self.names = list(printed if names is None else names)
        self._n_known, self._has_match = len(values), False
        self.max_names = len(values) + max(len(values), _MAX_UNSEEN)
        self._by_value = {value: code for code, value in enumerate(values) if not isinstance(value, str)}
        self._spellings = [printed] if self.names == printed else [printed, self.names.copy()]
        # The exact spelling comes first, since a model may have both "1" and "1.0".
        self._by_name = {name: code for spelling in self._spellings for code, name in enumerate(spelling)}

    @lazy
    def _by_key(self) -> dict[str, int]:
        """Slow to build for millions of classes, and needed only once a label has no exact match."""
        by_key: dict[str, int] = {}
        for spelling in self._spellings:
            for code, name in enumerate(spelling):
                by_key.setdefault(label_key(name.strip()), code)
        return by_key

    @property
    def unseen(self) -> list[str]:
        return self.names[self._n_known :]

    def codes_of_names(self, labels: Labels) -> Array:
        """The code of each of `labels.names`."""
        return np.fromiter(map(self.code, labels.names), np.intp, len(labels.names))

    def codes(self, labels: Labels) -> Array:
        """The code of each of `labels.codes`. Unused names are skipped: a batch may carry those of a whole file."""
        used, inverse = np.unique(labels.codes, return_inverse=True)
        return self.codes_of_names(labels._replace(names=[labels.names[code] for code in used.tolist()]))[inverse]

    def code(self, label: Any) -> int:
        name = str(label).removesuffix(".0") if isinstance(label, float) else str(label)
        if (code := self._by_value.get(label, self._by_name.get(name))) is None:
            code = self._by_name[name] = self._match_or_add(name)
        self._has_match |= code < self._n_known
        return code

    def check_any_known(self) -> None:
        """Raise if there were labels, and the model has none of them. A score of 0 would hide the cause."""
        if self.unseen and not self._has_match:
            raise ValueError(no_match_message(self.unseen, self.names[: self._n_known]))

    def _match_or_add(self, name: str) -> int:
        if (key := label_key(name.strip())) in self._by_key:
            return self._by_key[key]
        if (code := self._by_key.get(_TRUTH_VALUES.get(key, key), self._n_known)) < self._n_known:
            return code
        with suppress(KeyError, ValueError):  # A numeric class matches any way to write it.
            return self._by_value[float(name)]
        if len(self.names) == self.max_names:
            problem = f"There are over {len(self.unseen):,} labels that training never saw, such as {name!r:.60}."
            raise ValueError(f"{problem} Check that the labels come from the right column.")
        self._by_key[key] = len(self.names)
        self.names.append(name)
        return self._by_key[key]


def no_match_message(labels: list[Any], classes: list[Any]) -> str:
    return (
        f"No row has a label of training. The rows have labels such as {listed(labels[:_N_SHOWN])}, and the model "
        f"such as {listed(classes[:_N_SHOWN])}. Spell them alike, or check that they come from the right column."
    )
