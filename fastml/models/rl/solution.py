"""The result of planning or learning: state values and a greedy policy."""

from typing import Any

import numpy as np

from fastml.models.rl.grid_layout import GridLayout
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.plots import draw_grid
from fastml.runtime.arrays import Array

_MAX_PRINTED_STATES = 20


class Solution:
    """Values and a policy, by state index. It prints as a grid if the states lie on one.

    Attributes:
        values: Each state's value. That of a terminal state is 0.
        policy: The index of each state's best action, or -1 in a terminal state.
    """

    def __init__(
        self, values: Array, policy: Array, states: NameIndex, actions: NameIndex, grid: GridLayout | None
    ) -> None:
        self.values, self.policy = values, policy
        self._states, self._actions, self._grid = states, actions, grid

    def value(self, state: Any) -> float:
        """The value of a state, given by name."""
        return float(self.values[self._states.index_of(state)])

    def act(self, state: Any) -> Any:
        """The name of the best action in a state, or None in a terminal one."""
        action = self.policy[self._states.index_of(state)]
        return None if action < 0 else self._actions.values[action]

    def plot(self, ax: Any = None, *, limits: tuple[float, float] | None = None) -> Any:
        """Draw a grid's values as a heat map, and its policy as arrows, on `ax` or a new figure. Returns the axes.

        `limits` are the values of the darkest and the brightest colour.
        """
        if self._grid is None:
            raise ValueError("Only states that lie on a board can be drawn: gridworld's, crawler's and FrozenLake's.")
        return draw_grid(self._grid, self.values, self.policy, ax, limits)

    def __repr__(self) -> str:
        if self._grid is not None:
            return self._grid.format(self.values, self.policy)
        shown = self._states.values[:_MAX_PRINTED_STATES]
        rows = [("state", "value", "action")]
        rows += [(f"{state!r:.60}", f"{self.value(state):z.6g}", f"{self.act(state)!r:.60}") for state in shown]
        left, right = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [f"{state:<{left}}  {value:>{right}}  {action}" for state, value, action in rows]
        n_hidden = len(self._states) - len(shown)
        return "\n".join([*lines, f"(and {n_hidden:,} more)"] if n_hidden else lines)


def with_terminal_zeros(q: Array) -> Array:
    """Zero the rows with no open action, in place, so that every row's maximum is its state's value."""
    q[np.isneginf(q).all(axis=1)] = 0
    return q
