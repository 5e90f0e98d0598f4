"""Two toy MDPs: a gridworld and a crawling robot."""

from typing import Any

import numpy as np

from fastml.core.parameters import FINITE, FRACTION
from fastml.models.rl.grid_layout import ARROW_OFFSETS, GridLayout
from fastml.models.rl.mdp import MDP
from fastml.models.rl.name_index import NameIndex
from fastml.models.rl.transition_table import MdpOutcomes
from fastml.runtime.arrays import Array, check_fits

_ARROWS = "↑→↓←"
_SYMBOL_VALUES = {"#": np.nan, None: np.nan, ".": 0.0}
_BYTES_PER_OUTCOME = 80

# The crawler, in the unit of its rewards. Angles are from the horizontal for the arm, and from the arm for the hand.
_SHOULDER_HEIGHT, _ARM_LENGTH, _HAND_LENGTH = 4.0, 6.0, 5.0
_ARM_ANGLES, _HAND_ANGLES = np.radians([30, 15, 0, -15]), np.radians([-30, -60, -90, -120])


def gridworld(
    board: Any,
    *,
    start: tuple[int, int] | None = None,
    slip: float = 0.0,
    step_reward: float = 0.0,
    max_episode_steps: int | None = None,
) -> MDP:
    """A gridworld. The reward for entering a square is its number, and any number but 0 ends the episode.

    The state is `row * n_columns + column`. The actions 0 to 3 are up, right, down and left. A move into a wall or off
    the board stays where it is.

    Args:
        board: Rows of numbers, or a text with a line for each row and spaces between squares. None, NaN and "#" are
            walls, and "." is 0.
        start: The row and column where episodes begin. By default it is the first empty square.
        slip: The probability that a move goes sideways instead, to either side alike.
        step_reward: A reward added to every move, such as -1.
        max_episode_steps: A time limit for agents and environments.

    >>> gridworld("0 # 5 \\n 0 0 0", slip=0.2)
    <MDP: 6 states, 4 actions, 48 transitions>
    """
    FRACTION.check("slip", slip)
    FINITE.check("step_reward", step_reward)
    squares = _parse_board(board)
    walls, nonterminal = np.isnan(squares), np.flatnonzero(squares == 0)
    rewards = np.where(walls, 0, squares)
    if not len(nonterminal):
        raise ValueError("The board has no empty square, so there is nowhere to stand.")
    turns = {turn: p for turn, p in {0: 1 - slip, 1: slip / 2, 3: slip / 2}.items() if p}
    check_fits(4 * len(nonterminal) * len(turns) * _BYTES_PER_OUTCOME, "This gridworld", "Use a smaller board.")

    neighbors = _neighbors(squares.shape, nonterminal)
    neighbors = np.where(walls.flat[neighbors], nonterminal[:, None], neighbors).astype(np.uint32)
    next_states = neighbors[:, [[(move + turn) % 4 for turn in turns] for move in range(4)]].ravel()
    outcomes = MdpOutcomes(
        np.repeat((nonterminal[:, None] * 4 + np.arange(4)).ravel(), len(turns)),
        next_states,
        np.tile(np.array(list(turns.values()), np.float64), 4 * len(nonterminal)),
        (rewards + step_reward).ravel()[next_states],
        np.zeros(len(next_states), bool),
    )
    first = int(nonterminal[0]) if start is None else _start_state(start, squares)
    names = NameIndex("state", squares.size), NameIndex("action", 4)
    return MDP._from_outcomes(outcomes, *names, first, max_episode_steps, GridLayout(rewards, walls, _ARROWS))


def _parse_board(board: Any) -> Array:
    """Rows by columns, with NaN for walls."""
    try:
        if not (isinstance(board, np.ndarray) and board.dtype.kind in "biuf"):
            rows = board.strip().splitlines() if isinstance(board, str) else getattr(board, "values", board)
            rows = [row.split() if isinstance(row, str) else row for row in rows]
            board = [[_SYMBOL_VALUES.get(square, square) for square in row] for row in rows]
        squares = np.array(board, np.float64)
    except (TypeError, ValueError) as error:
        form = "rows of one length, of numbers, '.' or '#'. In a text, put spaces between squares"
        raise ValueError(f"The board must be {form} ({error}).") from None
    if squares.ndim != 2 or np.isinf(squares).any():
        raise ValueError("The board must be a 2-D table of finite numbers and walls.")
    return squares


def _start_state(start: Any, squares: Array) -> int:
    try:
        square = int(np.ravel_multi_index(tuple(start), squares.shape))
    except (TypeError, ValueError):
        square = -1
    if square < 0 or squares.flat[square] != 0:
        raise ValueError(f"start must be the (row, column) of an empty square, not {start!r}.")
    return square


def _neighbors(shape: tuple[int, ...], states: Array) -> Array:
    """Where each arrow leads from each of some squares, which is the same square at an edge."""
    rows, columns = np.divmod(states[:, None], shape[1])
    down, right = np.array([ARROW_OFFSETS[arrow] for arrow in _ARROWS]).T
    return np.ravel_multi_index((rows + down, columns + right), shape, mode="clip")


def crawler(*, max_episode_steps: int | None = 100) -> MDP:
    """A robot that drags itself along with an arm and a hand, each on a servo with four positions.

    The state is `4 * arm + hand`, where 0 is the highest arm and the straightest hand. The actions 0 to 3 raise the
    arm, bend the hand, lower the arm and straighten the hand, by one notch, and are closed at a servo's end. While the
    fingertip is on the ground it holds still and the body moves. The reward is how far forward the body goes.

    >>> crawler()
    <MDP: 16 states, 4 actions, 48 transitions>
    """
    arm, hand = (angles.ravel() for angles in np.meshgrid(_ARM_ANGLES, _HAND_ANGLES, indexing="ij"))
    reach = _ARM_LENGTH * np.cos(arm) + _HAND_LENGTH * np.cos(arm + hand)
    height = _SHOULDER_HEIGHT + _ARM_LENGTH * np.sin(arm) + _HAND_LENGTH * np.sin(arm + hand)

    shape, states = (len(_ARM_ANGLES), len(_HAND_ANGLES)), np.arange(len(arm))
    neighbors = _neighbors(shape, states)
    pairs = np.flatnonzero(neighbors != states[:, None])
    before, after = pairs // 4, neighbors.flat[pairs]
    # The tip goes in a straight line, and grips for the part of it that would be under the ground.
    ends = np.stack([height[before], height[after]])
    grip = np.maximum(0, -ends).sum(axis=0) / np.abs(ends).sum(axis=0)
    rewards = grip * (reach[before] - reach[after])
    outcomes = MdpOutcomes(pairs, after, np.ones(len(pairs)), rewards, np.zeros(len(pairs), bool))
    grid = GridLayout(np.zeros(shape), np.zeros(shape, bool), _ARROWS)
    names = NameIndex("state", len(states)), NameIndex("action", 4)
    return MDP._from_outcomes(outcomes, *names, 0, max_episode_steps, grid)
