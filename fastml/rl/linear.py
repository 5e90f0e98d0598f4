"""Q-learning with a linear model."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from fastml.core.memory import Array, read_only
from fastml.core.model_file import State
from fastml.core.parameters import NONE, Rule, parameter, whole
from fastml.rl import gym_adapter as spaces
from fastml.rl.agent import Agent
from fastml.rl.feature_maps import FunctionCoder, MatrixCoder, TileCoder
from fastml.rl.linear_q_function import WeightMemory
from fastml.rl.name_index import Names, found_names
from fastml.rl.schedules import ANY_STEP_SIZE, Schedule
from fastml.rl.transition_log import Log
from fastml.rl.transition_table import check_table_fits, real_numbers

_FEATURES = NONE | Rule(
    "a function of a state and an action, or a matrix",
    lambda x: callable(x) or hasattr(x, "shape") or (isinstance(x, list) and all(map(np.ndim, x))),
)
_BOUNDS = NONE | Rule(
    "a pair of lists (low, high)",
    lambda x: isinstance(x, tuple | list | np.ndarray) and len(x) == 2 and np.shape(x[0]) == np.shape(x[1]) != (),
)
_TILINGS, _TILES = whole(1, 1024), whole(1, 2**20)


class LinearQLearning(Agent):
    """Q-learning with Q(s, a) = w·φ(s, a), so that what it learns in one state carries over to similar ones.

    Args:
        features: φ. None is tile coding for a Box of observations, and one feature for each pair of a state and an
            action otherwise. Or a matrix with the row `state * n_actions + action`. Or a function of a state and an
            action that gives a dict of named numbers or a vector; such an agent pickles, but cannot `save`.
        n_tilings: For tile coding, the number of grids, each shifted a little.
        n_tiles: The tiles of a grid along each dimension.
        bounds: The (low, high) that the grids cover. None takes the Box's, and where those are infinite, the range
            seen in some random steps. A point outside counts as one on the edge.
        learning_rate: η, as a number or `(first, last, n_steps)`. "auto" gives each feature a rate that falls from
            1 / |φ|² as it is used.

    The other parameters and attributes are those of `QLearning`. There is no `q_` for a Box: ask `q_values`.

    Attributes:
        coef_: w.
        weights_: A dict from each feature's name, or else its column, to its weight.

    >>> from fastml import gridworld
    >>> def features(state, action):
    ...     return {("goes", action): 1, ("near", action): state == 1}
    >>> LinearQLearning(discount=0.5, features=features).fit(gridworld([[0, 0, 8]]), n_steps=10_000).solution_
    4.000 →  8.000 →    [8]
    """

    learning_rate: Schedule = parameter("auto", ANY_STEP_SIZE)
    features: Any = parameter(None, _FEATURES)
    n_tilings: int = parameter(16, _TILINGS)
    n_tiles: int = parameter(10, _TILES)
    bounds: Any = parameter(None, _BOUNDS)

    @property
    def _weights(self) -> WeightMemory:
        return cast(WeightMemory, self._learnt)

    @property
    def coef_(self) -> Array:
        memory = self._weights
        return read_only(memory.true_weights[: memory.coder.n_columns])

    @property
    def weights_(self) -> Mapping[Any, float]:
        names = getattr(self._weights.coder, "column_of", range(len(self.coef_)))
        return dict(zip(names, self.coef_.tolist(), strict=True))

    def _states_of(self, env: Any) -> Names | None:
        return spaces.finite_names("state", env.observation_space)

    def _new_memory(self, states: Names | None, actions: Names, env: Any) -> WeightMemory:
        check_table_fits(len(states or ()), len(actions), 2 if callable(self.features) else 64)
        if self.bounds is not None and (states is not None or self.features is not None):
            raise ValueError("bounds is for tile coding, which needs a Box of observations and features=None.")
        coder: MatrixCoder | TileCoder | FunctionCoder
        if callable(self.features):
            coder = FunctionCoder(self.features, actions)
        elif states is not None:
            coder = MatrixCoder(self.features, len(states) * len(actions))
        elif self.features is not None:
            raise ValueError("A matrix of features needs states that can be listed. Pass a function, or None.")
        else:
            bounds = spaces.box_bounds(env, actions) if self.bounds is None else _checked_bounds(self.bounds)
            low, high = np.array(bounds).reshape(2, -1)
            coder = TileCoder(low, high, int(self.n_tilings), int(self.n_tiles), len(actions))
        return WeightMemory(states, actions, coder, float(self.initial_value))

    def _memory_for_log(self, known: Any, log: Log, states: Any = None, actions: Any = None) -> WeightMemory:
        if known is not None:
            for names in filter(None, [known.states, known.actions]):
                found = log.state_names() if names is known.states else log.actions.distinct()
                if new := [name for name in found if names.find(name) < 0]:
                    raise ValueError(
                        f"The {names.kind} {new[0]!r:.60} is new, and LinearQLearning cannot add one. "
                        f"Declare them all with the first log: partial_fit(log, {names.kind}s=...)."
                    )
            return known.copy()
        if states is None and (self.bounds is not None or callable(self.features)):
            return self._new_memory(None, found_names("action", log.actions.distinct(), actions), None)
        if states is None and any(map(_is_point, log.state_names())):
            raise ValueError(
                "The log's states are points. Pass bounds=(low, high) for tile coding, or a function for features. "
                "If they are only names, list them: partial_fit(log, states=...)."
            )
        return self._new_memory(*log.names(states, actions), None)

    def _state(self) -> dict[str, Any]:
        memory, coder = self._weights, self._weights.coder
        if isinstance(coder, FunctionCoder):
            raise ValueError(
                "Cannot save features: a model file holds no functions. Pickle the agent, or use a matrix."
            )
        if isinstance(coder, TileCoder):
            own = {"bounds": np.array([coder.low, coder.high]), "n_tilings": coder.n_tilings, "n_tiles": coder.n_tiles}
        else:
            own = {"features": coder.matrix()}
        learnt = {"weights": memory.weights, "visits": memory.visits, "peaks": memory.peaks}
        return super()._state() | own | learnt | {"offset": memory.offset, "is_open": memory.is_open}

    def _restored_memory(self, state: State, states: Names | None, actions: Names) -> WeightMemory:
        is_open = state.array("is_open", (len(states or ()), len(actions)), bool)
        coder: MatrixCoder | TileCoder
        if states is None:
            _TILINGS.check("n_tilings", state["n_tilings"])
            _TILES.check("n_tiles", state["n_tiles"])
            low, high = state.array("bounds", (2, None), np.float64)
            coder = TileCoder(low, high, state["n_tilings"], state["n_tiles"], len(actions))
        else:
            coder = MatrixCoder(state["features"], is_open.size)
        weights, visits = (state.array(name, (coder.n_columns,), np.float64) for name in ("weights", "visits"))
        memory = WeightMemory(states, actions, coder, state.value("offset", float))
        memory.weights, memory.visits, memory.is_open = weights, np.abs(visits), is_open
        memory.peaks = state.array("peaks", (2,), np.float64)
        memory.leaks = None if state.get("leaks") is None else state.array("leaks", weights.shape, np.float64)
        return memory


def _checked_bounds(bounds: Any) -> Array:
    numbers = real_numbers(bounds, "bounds")
    # SciPy's form is a list with a tuple for each dimension, and in two dimensions it has the same shape as ours.
    may_be_scipys = isinstance(bounds, list) and isinstance(bounds[0], tuple) and numbers.shape == (2, 2)
    if not (numbers[0] < numbers[1]).all() or (may_be_scipys and (numbers[:, 0] < numbers[:, 1]).all()):
        raise ValueError(
            "bounds must be a tuple (lows, highs) with each low < high, such as ([-2, 0], [2, 9]), "
            "not a pair for each dimension."
        )
    return numbers


def _is_point(state: Any) -> bool:
    return (
        any(map(_is_point, state))
        if isinstance(state, tuple)
        else isinstance(state, float | np.floating) and bool(state % 1)
    )
