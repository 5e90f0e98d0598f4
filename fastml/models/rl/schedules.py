"""Schedules for ε and the learning rate, and the `AgentConfig` that the kernels take."""

from typing import Any, TypeAlias

from fastml.core.parameters import FRACTION, POSITIVE, POSITIVE_FRACTION, Rule, integer, one_of
from fastml.models.rl.q_function import QFunction
from fastml.models.rl.td_updates import AgentConfig, AgentSchedule

Schedule: TypeAlias = str | float | tuple[float, float, int]

# With no discount at all, a zero-reward cycle would tie with its exit, and a greedy agent could stay in it.
_MAX_DISCOUNT = 1 - 1e-12
# Maximisation bias persists around a zero-reward cycle unless it is discounted. A heuristic: lower is more myopic.
_MAX_POSITIVE_DISCOUNT = 0.999
# The "auto" schedules. All are heuristics: a longer half-life, in visits, explores and adapts for longer, but is
# noisier. benchmarks/compare/acting.py measures the policies that they reach.
_MIN_EPSILON, _MIN_HORIZON, _MAX_HORIZON, _EPSILON_HALF_LIFE_FACTOR = 0.1, 20.0, 100.0, 10.0
_TILED_HALF_LIVES = 20.0, 200.0  # For ε and η. Tiles generalise, so they need less exploration.


def _schedule_rule(number: Rule) -> Rule:
    def is_linear_decay(x: Any) -> bool:
        is_triple = isinstance(x, tuple | list) and len(x) == 3
        return is_triple and number.allows(x[0]) and (number | FRACTION).allows(x[1]) and integer(1).allows(x[2])

    return one_of("auto") | number | Rule("a tuple (first, last, n_steps)", is_linear_decay)


EPSILON_SCHEDULE = _schedule_rule(FRACTION)
RATE_SCHEDULE = _schedule_rule(POSITIVE_FRACTION)
UNBOUNDED_RATE_SCHEDULE = _schedule_rule(POSITIVE)


def make_config(
    discount: float, epsilon: Schedule, learning_rate: Schedule, seed: int, q_function: QFunction
) -> AgentConfig:
    """The "auto" schedules count visits, not steps, so they need not know the length of training.

    The step size is the rescaled linear h / (h + visits), with h near the horizon 1 / (1 - γ). With h = 1, the sample
    mean, convergence takes time exponential in the horizon (Even-Dar and Mansour 2003).
    """
    discount = min(float(discount), _MAX_DISCOUNT)
    horizon = min(max(1 / (1 - discount), _MIN_HORIZON), _MAX_HORIZON)
    half_lives = _TILED_HALF_LIVES if q_function.states is None else (_EPSILON_HALF_LIFE_FACTOR * horizon, horizon)
    exploration = _resolve(epsilon, AgentSchedule(1.0, _MIN_EPSILON, 0.0, half_lives[0]))
    step_size = _resolve(learning_rate, AgentSchedule(1.0, 0.0, 0.0, half_lives[1]))
    positive_discount = min(discount, _MAX_POSITIVE_DISCOUNT) if learning_rate == "auto" else discount
    n_actions, constrained = len(q_function.actions), q_function.batch_constrained
    return AgentConfig(discount, positive_discount, exploration, step_size, seed, n_actions, constrained)


def _resolve(schedule: Schedule, automatic: AgentSchedule) -> AgentSchedule:
    if isinstance(schedule, str):
        return automatic
    first, last, n_steps = schedule if isinstance(schedule, tuple | list) else (schedule, schedule, 1)
    return AgentSchedule(float(first), float(last), 1 / int(n_steps), 0.0)
