import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastml import MDP, ConvergenceWarning, gridworld, value_iteration
from fastml.models.rl import bellman, policy_iteration
from tests.models.rl.problems import BOARD, BOARD_VALUES, every_policy, make_env, naive_q, one_state, random_arrays


def test_the_boards_values():
    assert_allclose(value_iteration(gridworld(BOARD), discount=0.95).values, BOARD_VALUES, atol=1e-4)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("discount", [0, 0.5, 0.97])
@pytest.mark.parametrize("n_outcomes", [1, 2, 5, 60])
def test_the_error_stays_within_the_stated_bound(ends, discount, n_outcomes):
    for seed in range(3):
        arrays = random_arrays(seed, 25, n_outcomes=n_outcomes, ends=ends)
        mdp, q = MDP(**arrays), naive_q(**arrays, discount=discount)
        for tol in (1, 1e-3, 1e-9):
            plan = value_iteration(mdp, discount, tol=tol)
            assert plan.error_bound <= tol
            assert_allclose(plan.q, q, rtol=1e-13, atol=plan.error_bound)
            assert_allclose(plan.values, plan.q.max(axis=1), rtol=1e-13)
        assert_array_equal(plan.policy, np.where(mdp.terminal, -1, q.argmax(axis=1)))


def test_sweeps_in_several_calls_give_the_same_values(monkeypatch):
    mdp = gridworld(BOARD, slip=0.3, step_reward=-1)
    expected = value_iteration(mdp).q
    monkeypatch.setattr(bellman, "_OUTCOMES_PER_CALL", 20)
    assert_allclose(value_iteration(mdp).q, expected, atol=1e-7)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_default_tolerance_suits_any_scale_of_rewards(scale):
    arrays = random_arrays(1)
    scaled = MDP(**arrays | {"rewards": arrays["rewards"] * scale})
    assert_allclose(value_iteration(scaled).values / scale, value_iteration(MDP(**arrays)).values, atol=1e-6)


def test_a_tolerance_below_rounding_gets_a_warning():
    with pytest.warns(ConvergenceWarning, match="Rounding"):
        assert value_iteration(one_state(), 0.9, tol=1e-30).values == pytest.approx(10)


def test_a_discount_near_one_takes_few_sweeps_even_on_separate_cycles():
    mdp = MDP(np.eye(3)[[1, 0, 2], None], [1, 0, 2])
    plan = value_iteration(mdp, discount := 1 - 1e-7)
    assert plan.n_iter < 1000
    assert_allclose(plan.values, np.array([1, discount, 2 * (1 + discount)]) / (1 - discount**2), rtol=1e-7)


@pytest.mark.parametrize("discount", [-0.1, 1.01, float("nan"), "0.9", None])
def test_a_discount_outside_zero_to_one_is_refused(discount):
    with pytest.raises(ValueError, match="discount must be a number from 0 to 1"):
        value_iteration(one_state(), discount)
    with pytest.raises(ValueError, match="discount must be a number from 0 to 1"):
        one_state().evaluate([0], discount)


def test_value_iteration_rejects_an_environment():
    with pytest.raises(TypeError, match="from_gymnasium"):
        value_iteration(make_env("FrozenLake"))


@pytest.mark.parametrize("seed", range(25))
def test_without_a_discount_it_finds_the_best_of_all_policies_or_proves_that_there_is_none(seed):
    rng, arrays = np.random.default_rng(seed), random_arrays(seed, 6, 2, 1 + seed % 2)
    arrays["rewards"] = rng.choice([0, 0, 0, -np.pi, -np.e, 1], size=(6, 2, 1)) * np.ones(6)
    mdp = MDP(**arrays)
    nearly = value_iteration(mdp, 1 - 1e-8).values
    if np.abs(nearly).max() > 1e5:
        with pytest.raises(ValueError, match="without bound"):
            value_iteration(mdp, 1)
        return
    plan, found = value_iteration(mdp, 1), []
    for policy in every_policy(mdp):
        with suppress(ValueError):
            found.append(mdp.evaluate(policy, 1))
    assert_allclose(plan.values, np.max(found, axis=0), atol=1e-9)
    assert_allclose(plan.values, nearly, atol=1e-3)
    assert_allclose(mdp.evaluate(plan.policy, 1), plan.values, atol=1e-9)


def test_without_a_discount_the_policy_still_reaches_the_goal():
    lake = MDP.from_gymnasium(make_env("FrozenLake", map_name="8x8"))
    for mdp, best in (gridworld(BOARD), 10), (lake, 1), (gridworld(BOARD, step_reward=-1), 5):
        plan = value_iteration(mdp, 1)
        assert mdp.evaluate(plan.policy, 1)[0] == pytest.approx(best) == plan.values[0]
        assert plan.error_bound < 1e-9


@pytest.mark.parametrize(
    "mdp",
    [
        one_state(),
        MDP([[[1]]], [-1]),
        MDP(np.eye(2)[[1, 0], None], [1, -1]),
        gridworld(BOARD, step_reward=1e-6),
        gridworld("0 # 0 1", step_reward=-1),
    ],
)
def test_values_without_bound_are_refused(mdp):
    with pytest.raises(ValueError, match=r"grow without bound.*discount below 1"):
        value_iteration(mdp, 1)


@pytest.mark.parametrize("factorises", [False, True])
@pytest.mark.parametrize(("ends", "discount"), [(False, 0.9), (True, 0.9), (True, 1)])
def test_a_policys_value_solves_its_linear_system(monkeypatch, factorises, ends, discount):
    if not factorises:
        monkeypatch.setattr(policy_iteration, "_MAX_LU_WORK", 0)
    arrays = random_arrays(2, ends=ends)
    transitions, rewards, is_open = arrays.values()
    stochastic = np.random.default_rng(0).random(is_open.shape) * is_open
    stochastic /= stochastic.sum(axis=1, keepdims=True).clip(1e-9)
    for policy, probabilities in (
        (stochastic, stochastic),
        (stochastic.argmax(axis=1), (stochastic == stochastic.max(axis=1)[:, None]) & is_open),
    ):
        moves = transitions * probabilities[..., None]
        expected = np.linalg.solve(np.eye(12) - discount * moves.sum(axis=1), (moves * rewards).sum(axis=(1, 2)))
        assert_allclose(MDP(**arrays).evaluate(policy, discount), expected, atol=1e-11)


def test_a_large_policy_with_high_bandwidth_is_not_factorised(monkeypatch):
    rng, n = np.random.default_rng(0), 6000
    moves = sp.csr_array((np.full(4 * n, 0.25), rng.integers(n, size=4 * n), np.arange(n + 1) * 4), (n, n))
    monkeypatch.delattr(policy_iteration, "splu")
    values = MDP(moves, rewards := rng.random(n)).evaluate(np.zeros(n, int), 0.999)
    assert_allclose(values, rewards + 0.999 * (moves @ values), rtol=1e-13)


def test_a_policy_that_never_ends_has_a_value_only_if_it_earns_nothing():
    assert_array_equal(gridworld([[0, 0, 1]]).evaluate({0: 0, 1: 1}, 1), [0, 1, 0])
    with pytest.raises(ValueError, match="from the state 0, this policy never ends"):
        gridworld([[0, 0, 1]], step_reward=-1).evaluate([0, 1, -1], 1)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0], "shape"),
        ([0, -1], "state 1 the index of an action"),
        ([0.5, 0], "state 0 the index of an action"),
        ([0, 1], "action 1 in state 1, where it is closed"),
        ([[0.5, 0.6], [1, 0]], "sum to 1"),
        ([[-0.5, 0.5], [1, 0]], "sum to 1"),
        ({0: 0}, "state 1 an action"),
        ({0: 0, 1: "left"}, "Unknown action 'left'"),
    ],
)
def test_bad_policies_are_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        MDP(np.full((2, 2, 2), 0.5), [0, 0], open_actions=[[1, 1], [1, 0]]).evaluate(policy)


def test_memory_follows_the_transitions_and_not_states_times_actions():
    n = 20_000  # Each state has an action of its own, so a table of both would take 3.2 GB.
    value_iteration(one_state())
    mdp = MDP.from_successors(lambda s: [(s + 1, s + 1, 1, 1)] if s < n else [], 0)
    tracemalloc.start()
    try:
        assert value_iteration(mdp, 0.5).values[0] == pytest.approx(2)
        assert tracemalloc.get_traced_memory()[1] < 300 * n
    finally:
        tracemalloc.stop()
