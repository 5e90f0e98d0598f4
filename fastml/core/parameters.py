"""Declaring an estimator's hyperparameters, each with its default and its constraint in one place."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


@dataclasses.dataclass(frozen=True)
class Rule:
    """A constraint on a parameter's value. `a | b` allows those of either."""

    description: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.description} or {other.description}", lambda x: self.allows(x) or other.allows(x))

    def check(self, name: str, value: object) -> None:
        if not self.allows(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")


def parameter(default: Any, rule: Rule, *, positional: bool = False) -> Any:
    """A field of an estimator. Its rule is checked when the estimator is fitted."""
    return dataclasses.field(default=default, kw_only=not positional, metadata={"rule": rule})


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and -math.inf < value < math.inf  # type: ignore[operator]


def integer(low: int, high: float = math.inf) -> Rule:
    limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"a whole number {limits}", lambda x: _is_number(x, Integral) and low <= x <= high)


def up_to(high: float) -> Rule:
    return Rule(f"a number from 0 to {high:,}", lambda x: _is_number(x) and 0 <= x <= high)


def one_of(*names: str) -> Rule:
    return Rule(" or ".join(map(repr, names)), lambda x: isinstance(x, str) and x in names)


def size_range(high: int) -> Rule:
    def allows(pair: Any) -> bool:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        return is_pair and all(map(integer(1, high).allows, pair)) and pair[0] <= pair[1]

    return Rule(f"a pair (low, high) with 1 <= low <= high <= {high}", allows)


NONE = Rule("None", lambda x: x is None)
FLAG = Rule("True or False", lambda x: isinstance(x, bool | np.bool_))
FUNCTION = Rule("a function", callable)
FINITE = Rule("a number", _is_number)
POSITIVE = Rule("a number above 0", lambda x: _is_number(x) and x > 0)
NON_NEGATIVE = Rule("a number of at least 0", lambda x: _is_number(x) and x >= 0)
FRACTION = up_to(1)
POSITIVE_FRACTION = Rule("a number above 0 and at most 1", lambda x: _is_number(x) and 0 < x <= 1)
PROPER_FRACTION = Rule("a number between 0 and 1", lambda x: _is_number(x) and 0 < x < 1)
FLOAT_TYPE = Rule(
    "float32 or float64",
    lambda x: isinstance(x, type | str | np.dtype) and x in (np.float32, np.float64, float, "float32", "float64"),
)
JOBS = NONE | Rule("a whole number other than 0", lambda x: _is_number(x, Integral) and x != 0)
_GENERATOR = Rule("a NumPy generator", lambda x: isinstance(x, np.random.Generator | np.random.RandomState))
SEED = NONE | integer(0) | _GENERATOR
_WEIGHT_BY_LABEL = Rule(
    "a dict from labels to numbers of at least 0",
    lambda x: isinstance(x, Mapping) and all(map(NON_NEGATIVE.allows, x.values())),
)
CLASS_WEIGHT = NONE | one_of("balanced") | _WEIGHT_BY_LABEL


def draw_seed(random_state: Seed) -> int:
    """The integer seed from which a fit derives all its randomness."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**63))
