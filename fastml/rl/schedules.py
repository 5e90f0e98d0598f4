"""From an agent's parameters to the numbers that its kernels follow."""

from typing import Any, TypeAlias

from fastml.core.parameters import POSITIVE, SHARE, Rule, one_of, whole
from fastml.rl.updates import AgentRules, AgentSchedule

Schedule: TypeAlias = str | float | tuple[float, float, int]

# Without any discount, a loop that earns nothing would tie with the way out, and a greedy agent could stay in it.
_HIGHEST_DISCOUNT = 1 - 1e-12
_LEAST_EPSILON, _EPSILON_PATIENCE = 0.1, 100.0
_LONGEST_HORIZON = 100.0
_RATE_PATIENCE = 1.0


def _schedule_of(number: Rule) -> Rule:
    def is_ramp(x: Any) -> bool:
        is_triple = isinstance(x, tuple | list) and len(x) == 3
        return is_triple and number.allows(x[0]) and (number | SHARE).allows(x[1]) and whole(1).allows(x[2])

    return one_of("auto") | number | Rule("a tuple (first, last, n_steps)", is_ramp)


EXPLORATION = _schedule_of(SHARE)
STEP_SIZE = _schedule_of(Rule("a number above 0 and at most 1", lambda x: POSITIVE.allows(x) and x <= 1))
ANY_STEP_SIZE = _schedule_of(POSITIVE)


def rules_of(discount: float, epsilon: Schedule, learning_rate: Schedule, seed: int, n_actions: int) -> AgentRules:
    """The automatic schedules count visits, not steps, so they need not know how long the agent will learn.

    The step size is h / (h + visits) for the horizon h = 1 / (1 - γ). The plain mean, with h = 1, would take
    exponentially long in h to forget the early targets.
    """
    discount = min(float(discount), _HIGHEST_DISCOUNT)
    horizon = min(1 / (1 - discount), _LONGEST_HORIZON)
    exploration = _chosen(epsilon, AgentSchedule(1.0, _LEAST_EPSILON, 0.0, _EPSILON_PATIENCE))
    step_size = _chosen(learning_rate, AgentSchedule(1.0, 0.0, 0.0, _RATE_PATIENCE * horizon))
    return AgentRules(discount, exploration, step_size, seed, n_actions)


def _chosen(schedule: Schedule, automatic: AgentSchedule) -> AgentSchedule:
    if isinstance(schedule, str):
        return automatic
    first, last, n_steps = schedule if isinstance(schedule, tuple | list) else (schedule, schedule, 1)
    return AgentSchedule(float(first), float(last), 1 / int(n_steps), 0.0)
