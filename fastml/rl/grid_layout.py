"""States that lie on a board, row after row, and how their values print."""

import dataclasses
import math

import numpy as np

from fastml.core.memory import Array
from fastml.core.model_file import State

STEP_OF = {"↑": (-1, 0), "→": (0, 1), "↓": (1, 0), "←": (0, -1)}
_MOST_ROWS, _MOST_COLUMNS = 40, 16


@dataclasses.dataclass(frozen=True, eq=False)
class Board:
    prizes: Array  # Rows by columns: what entering a terminal square pays.
    walls: Array
    arrows: str  # One for each action.

    def cells(self, values: Array, policy: Array, states: Array) -> list[str]:
        """Each of some squares as text: its value, or its prize in brackets, or # for a wall."""
        magnitude = math.floor(math.log10(np.abs(values).max() or 1))
        decimals = max(0, min(4 - magnitude, 3), 2 - magnitude)
        form = f"z.{decimals}f" if -5 < magnitude < 7 else "z.2e"
        return [
            "#" if self.walls.flat[s] else f"[{self.prizes.flat[s]:g}]" if policy[s] < 0 else f"{values[s]:{form}}"
            for s in states.tolist()
        ]

    def text(self, values: Array, policy: Array) -> str:
        shown = np.arange(self.prizes.size).reshape(self.prizes.shape)[:_MOST_ROWS, :_MOST_COLUMNS]
        cells = self.cells(values, policy, shown.ravel())
        width, arrows = max(map(len, cells)), self.arrows + " "  # The last is for the action -1.
        squares = [f"{cell:>{width}} {arrows[action]}" for cell, action in zip(cells, policy[shown].flat, strict=True)]
        lines = ["  ".join(row).rstrip() for row in np.reshape(squares, shown.shape)]
        if shown.size < self.prizes.size:
            lines.append("(the top left of {:,} by {:,} squares)".format(*self.prizes.shape))
        return "\n".join(lines)

    def picture(self, state: int) -> str:
        """The board as `gridworld` reads it, with @ on one square."""
        cells = np.where(self.walls, "#", np.where(self.prizes == 0, ".", np.char.mod("%g", self.prizes)))
        cells.flat[state] = "@"
        return "\n".join(map(" ".join, np.char.rjust(cells, np.char.str_len(cells).max())))

    def saved(self) -> dict[str, Array | str]:
        return {"prizes": self.prizes, "walls": self.walls, "arrows": self.arrows}


def restored_board(state: State, n_states: int, n_actions: int) -> Board:
    prizes, arrows = state.array("prizes", (None, None), np.float64), state.value("arrows", str)
    if prizes.size != n_states or len(arrows) != n_actions or not set(arrows) <= STEP_OF.keys():
        raise ValueError("the board does not suit the states and actions")
    return Board(prizes, state.array("walls", prizes.shape, bool), arrows)
