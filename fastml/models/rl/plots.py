"""Plots of value functions, policies and learning curves."""

from typing import Any

import numpy as np

from fastml.models.rl.grid_layout import ARROW_OFFSETS, GridLayout
from fastml.runtime.arrays import Array
from fastml.runtime.optional_imports import axes_or_new

_MAX_LABELLED_SIDE, _MAX_ARROWED_SIDE = 12, 60
_MAX_POINTS = 1000
_WALL, _TEXT = (0.25, 0.25, 0.25), (0.1, 0.1, 0.1)
_TERMINAL_BY_SIGN = np.array([(0.93, 0.93, 0.93), (0.99, 0.93, 0.78), (0.96, 0.72, 0.72)])  # For 0, 1 and -1.


def draw_grid(grid: GridLayout, values: Array, policy: Array, ax: Any, limits: tuple[float, float] | None) -> Any:
    ax, shape = axes_or_new(ax), grid.rewards.shape
    is_nonterminal = policy >= 0
    terminals = _TERMINAL_BY_SIGN[np.sign(grid.rewards).astype(int)]
    ax.imshow(np.where(grid.walls[..., None], _WALL, terminals), interpolation="nearest")
    low, high = limits or (None, None)
    masked_values = np.ma.array(values, mask=~is_nonterminal).reshape(shape)
    image = ax.imshow(masked_values, cmap="viridis", vmin=low, vmax=high, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    has_labels = max(shape) <= _MAX_LABELLED_SIDE
    if not has_labels:
        ax.figure.colorbar(image, ax=ax, label="value")
    if max(shape) > _MAX_ARROWED_SIDE:
        return ax

    states = np.arange(len(values))
    rows, columns = np.divmod(states, shape[1])
    is_dark = is_nonterminal & (np.asarray(image.norm(values)) < 0.55)
    colors = np.where(is_dark[:, None], 1.0, _TEXT)
    down, right = np.array([ARROW_OFFSETS[arrow] for arrow in grid.arrows])[policy[is_nonterminal]].T
    lift, length = (0.14, 0.36) if has_labels else (0, 0.7)
    style = {"angles": "xy", "scale_units": "xy", "units": "xy", "pivot": "middle", "width": length / 10}
    head = {"headlength": 4, "headaxislength": 4, "headwidth": 4}
    anchors = columns[is_nonterminal], rows[is_nonterminal] - lift
    ax.quiver(*anchors, right, down, color=colors[is_nonterminal], scale=1 / length, **style, **head)
    if has_labels:
        ax.hlines(np.arange(shape[0] - 1) + 0.5, -0.5, shape[1] - 0.5, "white", linewidth=1)
        ax.vlines(np.arange(shape[1] - 1) + 0.5, -0.5, shape[0] - 0.5, "white", linewidth=1)
        font = {"ha": "center", "va": "center", "size": min(10, 90 / max(shape))}
        for s, cell in enumerate(grid.format_cells(values, policy, states)):
            if is_nonterminal[s]:
                ax.text(columns[s], rows[s] + 0.25, cell, color=colors[s], **font)
            elif not grid.walls.flat[s]:
                ax.text(columns[s], rows[s], cell.strip("[]"), color=_TEXT, weight="bold", **font)
    return ax


def draw_returns(returns: Array, ax: Any, window: int | None, style: dict[str, Any]) -> Any:
    """The mean of the last `window` returns, or of all so far while there are fewer."""
    if not len(returns):
        raise ValueError("No episode has finished, so there are no returns to draw.")
    ax, window = axes_or_new(ax), window or max(1, len(returns) // 50)
    totals = np.append(0, np.cumsum(returns))
    # Points that are evenly spaced on either kind of axis.
    spacings = [spaced(1, len(returns), _MAX_POINTS // 2) for spaced in (np.linspace, np.geomspace)]
    ends = np.unique(np.rint(spacings).astype(int))
    starts = np.maximum(0, ends - window)
    ax.plot(ends, (totals[ends] - totals[starts]) / (ends - starts), **style)
    ax.set(xlabel="episode", ylabel="mean return")
    return ax
