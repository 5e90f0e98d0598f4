"""Parsing and validation of logged transitions: rows of (state, action, reward, next state, ended)."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from fastml.core.column_adapter import as_list, column_labels, is_polars
from fastml.core.lazy import lazy
from fastml.core.targets import is_missing
from fastml.features.category_codes import Categories, as_categories
from fastml.models.rl.name_index import NameIndex, infer_name_index, to_hashable
from fastml.models.rl.transition_table import MAX_REWARD, MdpOutcomes, as_float_array
from fastml.runtime.arrays import Array

_ROW_FORMAT = "rows of (state, action, reward, next state, ended)"
# The accepted names of each column, in order of precedence.
_COLUMN_ALIASES = (
    "state states observation observations obs s",
    "action actions act a",
    "reward rewards rew r",
    "next_state next_states new_state next_observation next_observations next_obs obs_next state_next s_next s2 s'",
    "ended terminated terminations terminal terminals is_terminal done dones",
)
_DONE_ALIASES = "ended done dones"  # Like Gym's `done`, these may be set by a time limit too.
_TRUNCATED_ALIASES = "truncated truncation truncations is_truncated timeout timeouts TimeLimit.truncated"


class TransitionLog:
    """Offline experience, from rows, an array, a data frame or a dict of columns."""

    def __init__(self, rows: Any) -> None:
        columns = _columns(rows)
        if len(columns) != len(_COLUMN_ALIASES) or len(set(map(len, columns))) != 1 or not len(columns[0]):
            raise ValueError(f"A log must be one or more {_ROW_FORMAT}.")
        rewards, terminated = as_float_array(columns[2], "Rewards"), as_float_array(columns[4], "The flags for ended")
        if rewards.ndim != 1 or not (np.abs(rewards) <= MAX_REWARD).all():
            raise ValueError(f"Each reward in a log must be one finite number, at most {MAX_REWARD} in size.")
        if terminated.ndim != 1 or not ((terminated == 0) | (terminated == 1)).all():
            raise ValueError(f"The last column must be True or False: a log has {_ROW_FORMAT}.")
        self.actions = _encode_required(columns[1], "action")
        self.rewards, self.terminated = rewards.copy(), terminated > 0
        names = _names(rows)
        is_truncated = _truncations(rows, names, len(rewards))
        self.is_last = self.terminated | is_truncated  # Of its episode.
        # A flag that is off in some truncated row stands for termination, whatever it is called.
        is_done = is_truncated.any() and self.terminated[is_truncated].all()
        if is_done and _find(_order_columns(names)[-1:], _DONE_ALIASES):
            self.terminated &= ~is_truncated
        self._states, self._next_states = columns[0], columns[3]

    @lazy
    def _encoded_states(self) -> tuple[Categories, Categories]:
        """The states and next states as categories. Lazy, because continuous observations never need it."""
        sources, successors = _encode_required(self._states, "state"), _encode(self._next_states, "next state")
        if (is_lost := _is_empty(successors) & ~self.terminated).any():
            raise ValueError(f"Row {is_lost.argmax()} has no next state, though its episode has not terminated.")
        return sources, successors

    def state_names(self) -> list[Any]:
        sources, successors = self._encoded_states
        shifted = np.where(successors.codes < 0, -1, successors.codes.astype(int) + len(sources.values))
        return Categories(sources.values + successors.values, np.append(sources.codes, shifted)).distinct()

    def name_indexes(self, states: Any, actions: Any) -> tuple[NameIndex, NameIndex]:
        """The given states and actions, or else those in the log."""
        states = infer_name_index("state", self.state_names(), states)
        return states, infer_name_index("action", self.actions.distinct(), actions)

    def state_indices(self, states: NameIndex) -> tuple[Array, Array]:
        """The indices of the states and next states. A terminal row with no next state repeats its state."""
        sources, successors = (column_indices(column, states) for column in self._encoded_states)
        return sources, np.where(successors < 0, sources, successors)

    def all_states(self, states: NameIndex | None) -> Any:
        """Each row's state, then the next state of each non-terminal row. They are indices if `states` is given."""
        if states is None:
            return [*self._states, *compress(self._next_states, ~self.terminated)]
        sources, successors = self.state_indices(states)
        return np.append(sources, successors[~self.terminated])


def _names(rows: Any) -> list[Any]:
    return list(rows) if isinstance(rows, Mapping) else column_labels(rows)


def _columns(rows: Any) -> list[Any]:
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        return [rows[name] for name in _order_columns(_names(rows))]
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        return list(rows.T)
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise TypeError(f"Expected an MDP, a Gymnasium environment or {_ROW_FORMAT}, not {rows!r:.60}.")
    try:
        return list(zip(*rows, strict=True))
    except (TypeError, ValueError) as error:
        raise ValueError(f"A log must be a list of {_ROW_FORMAT}.") from error


def _order_columns(names: list[Any]) -> list[Any]:
    """The five columns by alias. Failing that, all columns as they come, unless an alias is in the wrong place."""
    found = [_find(names, aliases) for aliases in _COLUMN_ALIASES]
    if all(found):
        return [matches[0] for matches in found]
    is_misplaced = any(names.index(name) != index for index, matches in enumerate(found) for name in matches)
    if is_misplaced or _find(names, _TRUNCATED_ALIASES):
        missing = [aliases.split()[0] for aliases, matches in zip(_COLUMN_ALIASES, found, strict=True) if not matches]
        raise ValueError(f"The columns {names!r:.200} are not {_ROW_FORMAT}. Give columns the names {missing}.")
    return names


def _truncations(rows: Any, names: list[Any], n_rows: int) -> Array:
    """Whether a time limit cut each row's episode short. Gym leaves its flag out of the other rows."""
    if not (found := _find(names, _TRUNCATED_ALIASES)):
        return np.zeros(n_rows, bool)
    cells = rows[found[0]]
    if np.asarray(cells).dtype == object:
        cells = [0 if is_missing(cell) else cell for cell in as_list(cells)]
    flags = np.nan_to_num(as_float_array(cells, "The flags for truncated"))
    if flags.shape != (n_rows,) or not np.isin(flags, (0, 1)).all():
        raise ValueError(f"The column {found[0]!r} must be True, False or empty in each row of the log.")
    return flags > 0


def _find(names: list[Any], aliases: str) -> list[Any]:
    """The names that match an alias, in the aliases' order."""
    name_of = {_normalize(name): name for name in names}
    return [name_of[key] for key in map(_normalize, aliases.split()) if key in name_of]


def _normalize(name: Any) -> str:
    return re.sub(r"[ _.-]", "", str(name).lower())


def _encode(values: Any, kind: str) -> Categories:
    """A log in one array is all floats. Cast whole ones to integers, which encode without a sort."""
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.ma.isMaskedArray(values)
    if is_float and np.abs(values).max() < 2**31 and ((integers := values.astype(np.int32)) == values).all():
        values = integers
    if getattr(values, "ndim", 1) == 1:
        with suppress(TypeError):  # Cells that are arrays or lists stand for tuples.
            return as_categories(values, f"The {kind}")
    cells = values.to_list() if is_polars(values) else as_list(values)  # Nested lists convert slowly through Arrow.
    return as_categories(list(map(to_hashable, cells)), f"The {kind}")


def _is_empty(column: Categories) -> Array:
    return np.array([*(value is None for value in column.values), True])[column.codes]


def _encode_required(values: Any, kind: str) -> Categories:
    column = _encode(values, kind)
    if (is_empty := _is_empty(column)).any():
        raise ValueError(f"Row {is_empty.argmax()} of the log has no {kind}.")
    return column


def column_indices(column: Categories, names: NameIndex) -> Array:
    """Each cell's index in `names`, or -1 if it is empty."""
    indices = np.array([*(-1 if name is None else names.find(name) for name in column.values), -1])[column.codes]
    if (is_unknown := (indices < 0) & ~_is_empty(column)).any():
        names.index_of(column.cell(int(is_unknown.argmax())))  # This raises the error.
    return indices


def empirical_outcomes(rows: Any, states: Any, actions: Any) -> tuple[MdpOutcomes, NameIndex, NameIndex, Array]:
    """The maximum-likelihood model of a log, its states and actions, and the first state of each episode."""
    log = TransitionLog(rows)
    states, actions = log.name_indexes(states, actions)
    sources, successors = log.state_indices(states)
    row_pairs = sources * len(actions) + column_indices(log.actions, actions)
    pairs, pair_codes, pair_counts = np.unique(row_pairs, return_inverse=True, return_counts=True)
    keys = (pair_codes * len(states) + successors) * 2 + log.terminated
    _, firsts, codes, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    pair_of, rewards = pair_codes[firsts], np.bincount(codes, log.rewards) / counts
    probabilities = counts / pair_counts[pair_of]
    outcomes = MdpOutcomes(pairs[pair_of], successors[firsts], probabilities, rewards, log.terminated[firsts])
    starts_episode = np.append(True, log.is_last[:-1] | (sources[1:] != successors[:-1]))
    return outcomes, states, actions, sources[starts_episode]
