"""The door for logged experience: rows of (state, action, reward, next state, ended)."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from fastml.core.lazy import lazy
from fastml.core.memory import Array
from fastml.features.categories import Categories, as_categories
from fastml.rl.name_index import Names, found_names, hashable
from fastml.rl.transition_table import LARGEST_REWARD, MdpOutcomes, real_numbers

_FORM = "rows of (state, action, reward, next state, ended)"
# What each column may be called. If a log has several of a column's names, the first counts.
_COLUMNS = (
    "state states observation observations obs s",
    "action actions act a",
    "reward rewards rew r",
    "next_state next_states new_state next_observation next_observations next_obs obs_next state_next s_next s2 s'",
    "ended terminated terminations terminal terminals is_terminal done dones",
)


class Log:
    """Rows, an array or a data frame with five columns, or a dict of five columns."""

    def __init__(self, rows: Any) -> None:
        columns = _columns(rows)
        if len(columns) != len(_COLUMNS) or len(set(map(len, columns))) != 1 or not len(columns[0]):
            raise ValueError(f"A log must be one or more {_FORM}.")
        rewards, ended = real_numbers(columns[2], "Rewards"), real_numbers(columns[4], "The flags for ended")
        if rewards.ndim != 1 or not (np.abs(rewards) <= LARGEST_REWARD).all():
            raise ValueError(f"Each reward in a log must be one finite number, at most {LARGEST_REWARD} in size.")
        if ended.ndim != 1 or not ((ended == 0) | (ended == 1)).all():
            raise ValueError(f"The last column must be True or False: a log has {_FORM}.")
        self.actions, self.rewards, self.ended = _filled(columns[1], "action"), rewards.copy(), ended > 0
        self._before, self._after = columns[0], columns[3]

    @lazy
    def _named(self) -> tuple[Categories, Categories]:
        """The states and the next states, if they are names rather than points."""
        before, after = _filled(self._before, "state"), _coded(self._after, "next state")
        if (is_lost := _is_empty(after) & ~self.ended).any():
            raise ValueError(f"Row {is_lost.argmax()} has no next state, though its episode has not ended.")
        return before, after

    def state_names(self) -> list[Any]:
        before, after = self._named
        codes = np.append(before.codes, np.where(after.codes < 0, -1, after.codes.astype(int) + len(before.values)))
        return Categories(before.values + after.values, codes).distinct()

    def names(self, states: Any, actions: Any) -> tuple[Names, Names]:
        """Those that are given, or else the log's own."""
        return found_names("state", self.state_names(), states), found_names("action", self.actions.distinct(), actions)

    def positions(self, states: Names) -> tuple[Array, Array]:
        """Those of the states and of the next states. An ending that names no next state stays where it was."""
        before, after = (positions_of(column, states) for column in self._named)
        return before, np.where(after < 0, before, after)

    def visited(self, states: Names | None) -> Any:
        """Each row's state, and then the next state of each row that has not ended: by position, if there are names."""
        if states is None:
            return [*self._before, *compress(self._after, ~self.ended)]
        before, after = self.positions(states)
        return np.append(before, after[~self.ended])


def _columns(rows: Any) -> list[Any]:
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        names = list(rows if isinstance(rows, Mapping) else getattr(rows, "column_names", rows.columns))
        return [rows[name] for name in _in_order(names)]
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        return list(rows.T)
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise TypeError(f"Expected an MDP, a Gymnasium environment or {_FORM}, not {rows!r:.60}.")
    try:
        return list(zip(*rows, strict=True))
    except (TypeError, ValueError) as error:
        raise ValueError(f"A log must be a list of {_FORM}.") from error


def _in_order(names: list[Any]) -> list[Any]:
    """The five columns that are known by name, or else all, if no known name contradicts its position."""
    name_of = {_plain(name): name for name in names}
    found = [[name_of[key] for key in map(_plain, known.split()) if key in name_of] for known in _COLUMNS]
    if all(found):
        return [matches[0] for matches in found]
    is_misplaced = any(names.index(name) != place for place, matches in enumerate(found) for name in matches)
    if is_misplaced or "truncated" in name_of:
        missing = [known.split()[0] for known, matches in zip(_COLUMNS, found, strict=True) if not matches]
        raise ValueError(f"The columns {names!r:.200} are not {_FORM}. Give columns the names {missing}.")
    return names


def _plain(name: Any) -> str:
    return re.sub(r"[ _.-]", "", str(name).lower())


def _coded(values: Any, kind: str) -> Categories:
    """An array that holds the rewards too holds floats. As integers, small names need no sorting."""
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.ma.isMaskedArray(values)
    if is_float and np.abs(values).max() < 2**31 and ((whole := values.astype(np.int32)) == values).all():
        values = whole
    if getattr(values, "ndim", 1) == 1:
        with suppress(TypeError):  # Cells that are arrays or lists stand for tuples.
            return as_categories(values, f"The {kind}")
    cells = getattr(values, "to_pylist", getattr(values, "to_list", lambda: values))()  # Arrow's and Polars' own cells
    return as_categories(list(map(hashable, cells)), f"The {kind}")


def _is_empty(column: Categories) -> Array:
    return np.array([*(value is None for value in column.values), True])[column.codes]


def _filled(values: Any, kind: str) -> Categories:
    column = _coded(values, kind)
    if (is_empty := _is_empty(column)).any():
        raise ValueError(f"Row {is_empty.argmax()} of the log has no {kind}.")
    return column


def positions_of(column: Categories, names: Names) -> Array:
    """Each cell's position among `names`, or -1 if it is empty."""
    positions = np.array([*(-1 if name is None else names.find(name) for name in column.values), -1])[column.codes]
    if (is_unknown := (positions < 0) & ~_is_empty(column)).any():
        names.position(column.cell(int(is_unknown.argmax())))  # This raises the error.
    return positions


def counted_outcomes(rows: Any, states: Any, actions: Any) -> tuple[MdpOutcomes, Names, Names, Array]:
    """Each distinct outcome with its frequency and mean reward, the names, and the first state of each episode."""
    log = Log(rows)
    states, actions = log.names(states, actions)
    before, after = log.positions(states)
    pairs, pair_codes, n_tries = np.unique(
        before * len(actions) + positions_of(log.actions, actions), return_inverse=True, return_counts=True
    )
    keys = (pair_codes * len(states) + after) * 2 + log.ended
    _, members, codes, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    owners = pair_codes[members]
    rewards = np.bincount(codes, log.rewards) / counts
    outcomes = MdpOutcomes(pairs[owners], after[members], counts / n_tries[owners], rewards, log.ended[members])
    opens_episode = np.append(True, log.ended[:-1] | (before[1:] != after[:-1]))
    return outcomes, states, actions, before[opens_episode]
