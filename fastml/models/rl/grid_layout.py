"""The layout of states on a grid, in row-major order, and how it prints."""

import dataclasses
import math

import numpy as np

from fastml.core.model_file import State
from fastml.runtime.arrays import Array

ARROW_OFFSETS = {"↑": (-1, 0), "→": (0, 1), "↓": (1, 0), "←": (0, -1)}
_MAX_PRINTED_ROWS, _MAX_PRINTED_COLUMNS = 40, 16


@dataclasses.dataclass(frozen=True, eq=False)
class GridLayout:
    rewards: Array  # (rows, columns): the reward for entering each terminal square.
    walls: Array
    arrows: str  # One for each action.

    def format_cells(self, values: Array, policy: Array, states: Array) -> list[str]:
        """The text of each square: its value, its terminal reward in brackets, or # for a wall."""
        magnitude = math.floor(math.log10(np.abs(values).max() or 1))
        decimals = max(0, min(4 - magnitude, 3), 2 - magnitude)
        spec = f"z.{decimals}f" if -5 < magnitude < 7 else "z.2e"
        return [
            "#" if self.walls.flat[s] else f"[{self.rewards.flat[s]:g}]" if policy[s] < 0 else f"{values[s]:{spec}}"
            for s in states.tolist()
        ]

    def format(self, values: Array, policy: Array) -> str:
        shown = np.arange(self.rewards.size).reshape(self.rewards.shape)[:_MAX_PRINTED_ROWS, :_MAX_PRINTED_COLUMNS]
        cells = self.format_cells(values, policy, shown.ravel())
        width, arrows = max(map(len, cells)), self.arrows + " "  # The last is for the action -1.
        squares = [f"{cell:>{width}} {arrows[action]}" for cell, action in zip(cells, policy[shown].flat, strict=True)]
        lines = ["  ".join(row).rstrip() for row in np.reshape(squares, shown.shape)]
        if shown.size < self.rewards.size:
            lines.append("(the top left of {:,} by {:,} squares)".format(*self.rewards.shape))
        return "\n".join(lines)

    def render(self, state: int) -> str:
        """The grid in the format of `gridworld`, with @ on the agent's square."""
        cells = np.where(self.walls, "#", np.where(self.rewards == 0, ".", np.char.mod("%g", self.rewards)))
        cells.flat[state] = "@"
        return "\n".join(map(" ".join, np.char.rjust(cells, np.char.str_len(cells).max())))

    def serialize(self) -> dict[str, Array | str]:
        return {"prizes": self.rewards, "walls": self.walls, "arrows": self.arrows}


def restore_grid(state: State, n_states: int, n_actions: int) -> GridLayout:
    rewards, arrows = state.array("prizes", (None, None), np.float64), state.value("arrows", str)
    if rewards.size != n_states or len(arrows) != n_actions or not set(arrows) <= ARROW_OFFSETS.keys():
        raise ValueError("the grid does not match the states and actions")
    return GridLayout(rewards, state.array("walls", rewards.shape, bool), arrows)
