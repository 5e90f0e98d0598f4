"""From an agent's parameters to the numbers that its kernels follow."""

from typing import Any, TypeAlias

from fastml.core.parameters import POSITIVE, POSITIVE_SHARE, SHARE, Rule, one_of, whole
from fastml.rl.q_function import QFunction
from fastml.rl.td_updates import AgentConfig, AgentSchedule

Schedule: TypeAlias = str | float | tuple[float, float, int]

# Without any discount, a loop that earns nothing would tie with the way out, and a greedy agent could stay in it.
_MAX_DISCOUNT = 1 - 1e-12
# Noise lifts the largest Q, and a loop that earns nothing hands the excess round for ever unless some of it leaks away.
_MAX_POSITIVE_DISCOUNT = 0.999
_MIN_EPSILON = 0.1
# Patience is the number of visits after which an automatic schedule has gone half its way.
_MIN_HORIZON, _MAX_HORIZON, _EPSILON_HALF_LIFE_FACTOR = 20.0, 100.0, 10.0
_TILED_HALF_LIVES = 20.0, 200.0  # For ε and η. Tiles share what they learn, so they need fewer trials.


def _schedule_rule(number: Rule) -> Rule:
    def is_linear_decay(x: Any) -> bool:
        is_triple = isinstance(x, tuple | list) and len(x) == 3
        return is_triple and number.allows(x[0]) and (number | SHARE).allows(x[1]) and whole(1).allows(x[2])

    return one_of("auto") | number | Rule("a tuple (first, last, n_steps)", is_linear_decay)


EPSILON_SCHEDULE = _schedule_rule(SHARE)
RATE_SCHEDULE = _schedule_rule(POSITIVE_SHARE)
UNBOUNDED_RATE_SCHEDULE = _schedule_rule(POSITIVE)


def make_config(
    discount: float, epsilon: Schedule, learning_rate: Schedule, seed: int, q_function: QFunction
) -> AgentConfig:
    """The automatic schedules count visits, not steps, so they need not know how long the agent will learn.

    The step size is h / (h + visits), with h near the horizon 1 / (1 - γ). The plain mean, with h = 1, would take
    exponentially long in the horizon to forget the early targets.
    """
    discount = min(float(discount), _MAX_DISCOUNT)
    horizon = min(max(1 / (1 - discount), _MIN_HORIZON), _MAX_HORIZON)
    is_tiled = q_function.states is None
    epsilon_half_life, rate_half_life = (
        _TILED_HALF_LIVES if is_tiled else (_EPSILON_HALF_LIFE_FACTOR * horizon, horizon)
    )
    exploration = _resolve(epsilon, AgentSchedule(1.0, _MIN_EPSILON, 0.0, epsilon_half_life))
    step_size = _resolve(learning_rate, AgentSchedule(1.0, 0.0, 0.0, rate_half_life))
    positive_discount = min(discount, _MAX_POSITIVE_DISCOUNT) if learning_rate == "auto" else discount
    return AgentConfig(
        discount, positive_discount, exploration, step_size, seed, len(q_function.actions), q_function.batch_constrained
    )


def _resolve(schedule: Schedule, automatic: AgentSchedule) -> AgentSchedule:
    if isinstance(schedule, str):
        return automatic
    first, last, n_steps = schedule if isinstance(schedule, tuple | list) else (schedule, schedule, 1)
    return AgentSchedule(float(first), float(last), 1 / int(n_steps), 0.0)
