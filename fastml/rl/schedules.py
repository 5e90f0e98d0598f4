"""From an agent's parameters to the numbers that its kernels follow."""

from typing import Any, TypeAlias

from fastml.core.parameters import POSITIVE, POSITIVE_SHARE, SHARE, Rule, one_of, whole
from fastml.rl.q_function import Memory
from fastml.rl.td_updates import AgentRules, AgentSchedule

Schedule: TypeAlias = str | float | tuple[float, float, int]

# Without any discount, a loop that earns nothing would tie with the way out, and a greedy agent could stay in it.
_HIGHEST_DISCOUNT = 1 - 1e-12
# Noise lifts the largest Q, and a loop that earns nothing hands the excess round for ever unless some of it leaks away.
_HIGHEST_AUTOMATIC_DISCOUNT = 0.999
_LEAST_EPSILON = 0.1
# Patience is the number of visits after which an automatic schedule has gone half its way.
_SHORTEST_HORIZON, _LONGEST_HORIZON, _EPSILON_PATIENCE_PER_HORIZON = 20.0, 100.0, 10.0
_TILED_PATIENCES = 20.0, 200.0  # For ε and η. Tiles share what they learn, so they need fewer trials.


def _schedule_of(number: Rule) -> Rule:
    def is_ramp(x: Any) -> bool:
        is_triple = isinstance(x, tuple | list) and len(x) == 3
        return is_triple and number.allows(x[0]) and (number | SHARE).allows(x[1]) and whole(1).allows(x[2])

    return one_of("auto") | number | Rule("a tuple (first, last, n_steps)", is_ramp)


EXPLORATION = _schedule_of(SHARE)
STEP_SIZE = _schedule_of(POSITIVE_SHARE)
ANY_STEP_SIZE = _schedule_of(POSITIVE)


def rules_of(discount: float, epsilon: Schedule, learning_rate: Schedule, seed: int, memory: Memory) -> AgentRules:
    """The automatic schedules count visits, not steps, so they need not know how long the agent will learn.

    The step size is h / (h + visits), with h near the horizon 1 / (1 - γ). The plain mean, with h = 1, would take
    exponentially long in the horizon to forget the early targets.
    """
    discount = min(float(discount), _HIGHEST_DISCOUNT)
    horizon = min(max(1 / (1 - discount), _SHORTEST_HORIZON), _LONGEST_HORIZON)
    is_tiled = memory.states is None
    curiosity, patience = _TILED_PATIENCES if is_tiled else (_EPSILON_PATIENCE_PER_HORIZON * horizon, horizon)
    exploration = _chosen(epsilon, AgentSchedule(1.0, _LEAST_EPSILON, 0.0, curiosity))
    step_size = _chosen(learning_rate, AgentSchedule(1.0, 0.0, 0.0, patience))
    gain_discount = min(discount, _HIGHEST_AUTOMATIC_DISCOUNT) if learning_rate == "auto" else discount
    return AgentRules(discount, gain_discount, exploration, step_size, seed, len(memory.actions), memory.keeps_to_tried)


def _chosen(schedule: Schedule, automatic: AgentSchedule) -> AgentSchedule:
    if isinstance(schedule, str):
        return automatic
    first, last, n_steps = schedule if isinstance(schedule, tuple | list) else (schedule, schedule, 1)
    return AgentSchedule(float(first), float(last), 1 / int(n_steps), 0.0)
