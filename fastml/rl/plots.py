"""Pictures of values and of returns."""

from typing import Any

import numpy as np

from fastml.core.extras import axes_or_new
from fastml.core.memory import Array
from fastml.rl.grid_layout import STEP_OF, Board

_MOST_LABELLED_SIDE, _MOST_ARROWED_SIDE = 12, 60
_MOST_POINTS = 1000
_WALL, _INK = (0.25, 0.25, 0.25), (0.1, 0.1, 0.1)
_TERMINAL_BY_SIGN = np.array([(0.93, 0.93, 0.93), (0.99, 0.93, 0.78), (0.96, 0.72, 0.72)])  # For 0, 1 and -1.


def draw_board(board: Board, values: Array, policy: Array, ax: Any, limits: tuple[float, float] | None) -> Any:
    ax, shape = axes_or_new(ax), board.prizes.shape
    is_live = policy >= 0
    terminals = _TERMINAL_BY_SIGN[np.sign(board.prizes).astype(int)]
    ax.imshow(np.where(board.walls[..., None], _WALL, terminals), interpolation="nearest")
    low, high = limits or (None, None)
    live_values = np.ma.array(values, mask=~is_live).reshape(shape)
    image = ax.imshow(live_values, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    has_labels = max(shape) <= _MOST_LABELLED_SIDE
    if not has_labels:
        ax.figure.colorbar(image, ax=ax, label="value")
    if max(shape) > _MOST_ARROWED_SIDE:
        return ax

    states = np.arange(len(values))
    rows, columns = np.divmod(states, shape[1])
    is_dark = is_live & (np.asarray(image.norm(values)) < 0.55)
    inks = np.where(is_dark[:, None], 1.0, _INK)
    down, right = np.array([STEP_OF[arrow] for arrow in board.arrows])[policy[is_live]].T
    lift, length = (0.14, 0.36) if has_labels else (0, 0.7)
    style = {
        "angles": "xy",
        "scale_units": "xy",
        "units": "xy",
        "pivot": "middle",
        "headlength": 4,
        "headaxislength": 4,
    }
    places = columns[is_live], rows[is_live] - lift
    ax.quiver(*places, right, down, color=inks[is_live], scale=1 / length, width=length / 10, headwidth=4, **style)
    if has_labels:
        ax.hlines(np.arange(shape[0] - 1) + 0.5, -0.5, shape[1] - 0.5, "white", linewidth=1)
        ax.vlines(np.arange(shape[1] - 1) + 0.5, -0.5, shape[0] - 0.5, "white", linewidth=1)
        font = {"ha": "center", "va": "center", "size": min(10, 90 / max(shape))}
        for s, cell in enumerate(board.cells(values, policy, states)):
            if is_live[s]:
                ax.text(columns[s], rows[s] + 0.25, cell, color=inks[s], **font)
            elif not board.walls.flat[s]:
                ax.text(columns[s], rows[s], cell.strip("[]"), color=_INK, weight="bold", **font)
    return ax


def draw_returns(returns: Array, ax: Any, window: int | None, style: dict[str, Any]) -> Any:
    """The mean of the last `window` returns, or of all so far while there are fewer."""
    if not len(returns):
        raise ValueError("No episode has finished, so there are no returns to draw.")
    ax, window = axes_or_new(ax), window or max(1, len(returns) // 50)
    totals = np.append(0, np.cumsum(returns))
    # Points that are evenly spaced on either kind of axis.
    spacings = [spaced(1, len(returns), _MOST_POINTS // 2) for spaced in (np.linspace, np.geomspace)]
    ends = np.unique(np.rint(spacings).astype(int))
    starts = np.maximum(0, ends - window)
    ax.plot(ends, (totals[ends] - totals[starts]) / (ends - starts), **style)
    ax.set(xlabel="episode", ylabel="mean return")
    return ax
