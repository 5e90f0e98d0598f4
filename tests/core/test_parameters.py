import math

import numpy as np
import pytest

from fastml.core import parameters as rules

CASES = [
    (rules.integer(1, 5), [1, 5, np.int8(3)], [0, 6, 2.0, True, "2", None]),
    (rules.one_of("l1", "l2") | rules.NONE, ["l1", None], ["L1", 1, np.array(["l1", "l2"])]),
    (rules.size_range(4), [(1, 1), [2, 4]], [(2, 1), (0, 1), (1, 5), (1.0, 2), (1, 2, 3), 2, "12"]),
    (rules.FLAG, [True, np.False_], [1, "yes", None]),
    (rules.POSITIVE, [1e-300, 3, np.float32(2)], [0, -1, math.inf, math.nan, True, "1", 1j]),
    (rules.NON_NEGATIVE, [0, 0.5], [-1e-9, math.inf]),
    (rules.FRACTION, [0, 1.0], [-0.1, 1.1, math.nan]),
    (rules.PROPER_FRACTION, [0.5], [0, 1]),
    (rules.FLOAT_TYPE, [np.float32, float, "float64", np.dtype("f4")], [int, np.float16, np.dtype("i4"), "f", None]),
    (rules.JOBS, [None, -1, 7], [0, 1.5]),
    (rules.SEED, [None, 0, np.random.default_rng(0), np.random.RandomState(0)], [-1, 0.5, "0"]),
    (rules.CLASS_WEIGHT, [None, "balanced", {"spam": 2, 1: 0.0}], ["auto", {"spam": -1}, {"spam": math.nan}, [1, 2]]),
]


@pytest.mark.parametrize(("rule", "legal", "illegal"), CASES, ids=[rule.description for rule, *_ in CASES])
def test_rule(rule, legal, illegal):
    assert [value for value in legal if not rule.allows(value)] == []
    assert [value for value in illegal if rule.allows(value)] == []


def test_error_names_the_parameter_the_rule_and_the_value():
    with pytest.raises(ValueError, match=r"^depth must be a whole number of at least 1 or None, not '3'\.$"):
        (rules.integer(1) | rules.NONE).check("depth", "3")


@pytest.mark.parametrize("source", [int, np.random.default_rng, np.random.RandomState])
def test_seed_follows_from_the_random_state(source):
    assert rules.draw_seed(source(1)) == rules.draw_seed(source(1)) != rules.draw_seed(source(2))
