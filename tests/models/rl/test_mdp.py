import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal

from fastml import MDP, gridworld, value_iteration
from tests.models.rl.problems import BOARD, ScriptedEnv, make_env, random_arrays, random_log

STAY = np.ones((1, 1, 1))
TWO = np.full((2, 1, 2), 0.5)


def test_every_layout_of_arrays_gives_the_same_mdp():
    arrays = random_arrays(0)
    transitions, rewards, is_open = arrays.values()
    mean_rewards = (transitions * rewards).sum(axis=2)
    layouts = [
        lambda tensor: tensor.tolist(),
        lambda tensor: tensor.astype(np.float32),
        lambda tensor: sp.coo_array(tensor.reshape(36, 12)),
        lambda tensor: [sp.csc_matrix(tensor[:, action]) for action in range(3)],
        lambda tensor: list(tensor.transpose(1, 0, 2)),
        lambda tensor: np.fromiter(map(sp.csr_matrix, tensor.transpose(1, 0, 2)), object),
    ]
    for layout in layouts:
        for given in (layout(rewards), mean_rewards):
            mdp = MDP(layout(transitions), given, open_actions=is_open)
            assert_allclose(mdp.transitions.toarray().reshape(12, 3, 12), transitions * is_open[..., None], atol=1e-6)
            assert_allclose(mdp.rewards, mean_rewards * is_open, atol=1e-6)
            assert_array_equal(mdp.open_actions, is_open)
            assert_allclose(mdp.start, [0.1] * 10 + [0, 0])


def test_a_list_of_matrices_is_by_action_even_if_the_sizes_agree():
    mdp = MDP([np.eye(2), np.eye(2)[::-1]], [0, 0])
    assert mdp.transitions.toarray().tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize("terminal", [[0, 0, 1], np.array([0.0, 0, 1]), [2], pd.Series({2: 1, 0: 0, 1: 0})])
def test_flags_may_be_numbers(terminal):
    assert MDP(np.eye(3)[[1, 2, 2], None], [1, 1, 0], terminal=terminal).terminal.tolist() == [False, False, True]


def test_an_extra_state_lets_an_exit_pay_as_in_the_textbook():
    mdp = MDP(np.eye(3)[[1, 2, 2], None], [-0.04, 1, 0], terminal=[2])
    assert_allclose(value_iteration(mdp, 0.5).values, [0.46, 1, 0])


def test_labels_are_aligned():
    rewards = pd.DataFrame({"y": [4, 2], "x": [3, 1]}, index=["b", "a"])
    names = {"states": ["a", "b"], "actions": ["x", "y"]}
    mdp = MDP(np.full((2, 2, 2), 0.5), rewards, open_actions=rewards > 1, start=pd.Series({"b": 0, "a": 1}), **names)
    assert (mdp.rewards.tolist(), mdp.start.tolist()) == ([[0, 2], [3, 4]], [1, 0])
    assert mdp.evaluate(pd.Series({"b": 0, "a": 1}), 0).tolist() == [2, 3]
    assert MDP(TWO, pd.Series([1, 2]), states=["a", "b"]).rewards.tolist() == [[1], [2]]


def test_the_callers_arrays_are_neither_changed_nor_kept():
    transitions, rewards, start = sp.csr_array([[0.5, 0.5], [0.25, 0.75]]), np.array([1.0, 0.0]), np.array([1.0, 0])
    is_open = np.ones((2, 1), bool)
    mdp = MDP(transitions, rewards, terminal=[1], open_actions=is_open, start=start)
    assert is_open.all()
    transitions.data[:], rewards[:], start[:] = 9, 9, 9
    assert mdp.start @ value_iteration(mdp, 1).values == pytest.approx(2)


@pytest.mark.parametrize("terminal", [["b"], {"b"}, [False, True], np.array([False, True]), [0, 1]])
@pytest.mark.parametrize("start", ["a", {"a": 1}, [1, 0], None])
def test_states_may_be_named(terminal, start):
    mdp = MDP(TWO, [1, 0], terminal=terminal, start=start, states=["a", "b"], actions=["go"])
    assert (mdp.terminal.tolist(), mdp.start.tolist()) == ([False, True], [1, 0])
    assert (mdp.states, mdp.actions) == (("a", "b"), ("go",))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((STAY * 0.9, [0]), {}, "probabilities of action 0 in state 0 sum to 0.9"),
        ((STAY * 0, [0]), {}, "sum to 0.*open_actions"),
        (([[[1.5, -0.5]], [[0, 1]]], [0, 0]), {}, "probability of action 0 in state 0 is 1.5"),
        ((STAY * np.nan, [0]), {}, "probability .* is nan"),
        ((sp.csr_array([[np.nan]]), [0]), {}, "Bad transitions"),
        ((STAY, [np.inf]), {}, "reward .* is inf"),
        ((STAY, ["much"]), {}, "rewards must be real numbers"),
        ((STAY, [1, 2]), {}, "rewards must have the shape"),
        ((np.ones((2, 3, 3)) / 3, [0] * 3), {}, r"shape \(states, actions, states\)"),
        ((sp.csr_array(np.ones((3, 2))), [0] * 2), {}, r"Its shape is \(3, 2\)"),
        ((STAY, [0]), {"terminal": {0}}, "No action is open"),
        ((TWO, [0, 0]), {"terminal": [0, 1]}, "True or False for each of the 2 states, or a set"),
        ((TWO, [0, 0]), {"terminal": [0, 0, 1]}, "True or False for each"),
        ((TWO, [0, 0]), {"terminal": [True]}, "True or False for each"),
        ((TWO, [-0.04, 1]), {"terminal": [1]}, "one extra state"),
        ((np.ones((2, 3, 3)) / 3, [0] * 3), {}, r"transitions.transpose\(1, 0, 2\)"),
        ((TWO, pd.Series({"a": 1, "b": 2})), {}, "labels of rewards"),
        ((STAY, [0]), {"terminal": [-1]}, "Unknown state -1"),
        ((STAY, [0]), {"terminal": 0}, "Expected a list of states"),
        ((STAY, [0]), {"open_actions": [True]}, "open_actions must"),
        ((TWO, [0, 0]), {"start": [0.5, 0.4]}, "sum to 1"),
        ((TWO, [0, 0]), {"start": 1, "terminal": [1]}, "cannot start in the terminal state 1"),
        ((TWO, [0, 0]), {"states": ["a", "a"]}, "same name"),
        ((TWO, [0, 0]), {"states": ["a"]}, "has 1 names"),
        ((STAY, [0]), {"max_episode_steps": 0}, "max_episode_steps"),
    ],
)
def test_bad_arrays_are_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        MDP(*arguments, **options)


def test_successors_may_be_any_hashable_values():
    def successors(hand):
        if hand is not None:
            yield "stop", None, 1, sum(hand)
            for card in {1, 2} - hand:
                yield ("draw", card), hand | {card}, 0.75, 0
                yield ("draw", card), None, 0.25, 0

    mdp = MDP.from_successors(successors, frozenset())
    plan = value_iteration(mdp, 1)
    assert (mdp.n_states, mdp.n_actions) == (5, 3)
    assert plan.value(frozenset()) == pytest.approx(0.75**2 * 3)
    assert [plan.act(frozenset({2})), plan.act(frozenset({1, 2})), plan.act(None)] == [("draw", 1), "stop", None]


def test_whole_numbers_from_successors_keep_their_meaning():
    mdp = MDP.from_successors(lambda n: [(-1, n - 1, 1, 1)] if n else [], {3: 0.5, 1: 0.5})
    assert [value_iteration(mdp, 1).value(n) for n in range(4)] == [0, 1, 2, 3]
    assert mdp.start @ value_iteration(mdp, 1).values == 2


@pytest.mark.parametrize(
    ("successors", "message"),
    [
        (lambda n: [("up", n + 1, 1, 0)], "Over 50 states"),
        (lambda n: [("up", n, 0.5, 0)], "action 'up' in state 0 sum to 0.5"),
        (lambda n: [("up", n, 0, 0)], "sum to 0"),
        (lambda n: [("up", [n], 1, 0)], "hashable"),
        (lambda n: [(n, 1, 0)], "must give tuples"),
        (lambda n: [], "nothing for the start"),
    ],
)
def test_bad_successors_are_refused(successors, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_successors(successors, 0, max_states=50)


LOG = [("a", "x", 1, "b", False), ("b", "y", 5, None, True), ("a", "x", 3, "b", False), ("b", "y", 7, "a", True)]
LOG += [("a", "x", 8, "a", False), ("a", "y", 0, "c", False)]
COLUMNS = dict(
    zip(["state", "action", "reward", "next_state", "ended"], map(list, zip(*LOG, strict=True)), strict=True)
)


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        np.array(LOG, object),
        dict(reversed(COLUMNS.items())),
        dict(zip("vwxyz", COLUMNS.values(), strict=True)),
        pd.DataFrame(LOG, columns=["obs", "Action", "r", "Next State", "done"]).iloc[:, [0, 1, 3, 2, 4]].assign(t=0),
        *(f(COLUMNS) for f in (pd.DataFrame, pl.DataFrame, pa.table)),
    ],
    ids=type,
)
def test_a_log_is_counted_and_normalised(log):
    mdp = MDP.from_transitions(log)
    assert (mdp.states, mdp.actions, mdp.start.tolist()) == (("a", "b", "c"), ("x", "y"), [1, 0, 0])
    assert mdp.open_actions.tolist() == [[True, True], [False, True], [False, False]]
    assert_allclose(mdp.rewards, [[4, 0], [0, 6], [0, 0]])
    assert_allclose(mdp.transitions.toarray()[:2], [[1 / 3, 2 / 3, 0], [0, 0, 1]])
    assert_allclose(value_iteration(mdp, 1).values, [12, 6, 0])


def test_a_log_may_use_only_the_declared_names():
    with pytest.raises(ValueError, match="Unknown state 'c'"):
        MDP.from_transitions(LOG, states=["a", "b"])
    assert MDP.from_transitions(np.array([[0.5, 0, 1, 2, 0]])).states == (0.5, 2)


def test_arrays_in_a_log_stand_for_tuples():
    columns = {"s": np.array([[0, 1]]), "a": [0], "r": [1], "s2": np.array([[1, 1]]), "done": [False]}
    lists = {name: np.asarray(column).tolist() for name, column in columns.items()}
    for log in (
        columns,
        list(zip(*columns.values(), strict=True)),
        *(f(lists) for f in (pd.DataFrame, pl.DataFrame, pa.table)),
    ):
        assert MDP.from_transitions(log).states == ((0, 1), (1, 1))


def test_a_long_log_recovers_the_mdp():
    world = gridworld(BOARD, slip=0.2)
    counted = MDP.from_transitions(np.array(random_log(world.to_gymnasium(), 10_000)), states=12)
    assert_array_equal(counted.start, world.start)
    assert_allclose(value_iteration(counted, 0.9).values, value_iteration(world, 0.9).values, rtol=0.2)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ([], "one or more rows"),
        (dict.fromkeys(["state", "action", "next_state", "pay", "done"], (0,)), r"names \['reward'\]"),
        (dict.fromkeys(["s", "a", "r", "s2", "truncated"], (0,)), r"names \['ended'\]"),
        ([(0, 0, 1, 0)], "one or more rows"),
        ([(0, 0, 1, 0, False), (0, 0)], "list of rows"),
        ([(0, 0, np.nan, 0, False)], "finite"),
        ([(0, 0, 1, 0, 2)], "True or False"),
        ([(0, 0, 1, 0, "False")], "real numbers"),
        ([(0, None, 1, 0, False)], "Row 0 of the log has no action"),
        ([(0, 0, 1, None, False)], "Row 0 has no next state"),
        ([(10**12, 0, 1, 0, False)], "pass them as strings"),
    ],
)
def test_bad_logs_are_refused(log, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_transitions(log)


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("FrozenLake", {"map_name": "8x8"}, 100),
        ("Taxi", {}, 200),
        ("CliffWalking", {}, None),
        ("CliffWalking", {"is_slippery": True}, None),  # One next state with two rewards.
    ],
)
def test_gymnasiums_tables_satisfy_their_own_bellman_equations(name, options, limit):
    env = make_env(name, **options)
    mdp, table = MDP.from_gymnasium(env), env.unwrapped.P
    plan = value_iteration(mdp, 0.95)
    q = [
        [
            sum(p * (r + 0.95 * plan.values[after] * (not terminated)) for p, after, r, terminated in row)
            for row in rows.values()
        ]
        for rows in table.values()
    ]
    assert_allclose(plan.q, q, atol=1e-7)
    assert_allclose(mdp.rewards + 0.95 * (mdp.transitions @ plan.values).reshape(plan.q.shape), q, atol=1e-7)
    assert_allclose(mdp.start, env.unwrapped.initial_state_distrib)
    assert mdp.max_episode_steps == limit


def shifted_env():
    env = ScriptedEnv(Discrete(2, start=5), Discrete(2, start=-1), 6, None)
    env.P = {5: {-1: [(1, 5, 1, True)], 0: []}, 6: {-1: [(1, 6, 0, False)], 0: [(0.5, 5, 0, False)] * 2}}
    return env


def test_spaces_that_do_not_start_at_zero_and_nested_time_limits():
    mdp = MDP.from_gymnasium(gymnasium.wrappers.TimeLimit(gymnasium.wrappers.TimeLimit(shifted_env(), 7), 9))
    plan = value_iteration(mdp, 0.5)
    assert (mdp.states, mdp.actions, mdp.max_episode_steps) == (range(5, 7), range(-1, 1), 7)
    assert (mdp.start.tolist(), mdp.open_actions.tolist()) == ([0, 1], [[True, False], [True, True]])
    assert (plan.value(6), plan.act(6), plan.act(5)) == (0.5, 0, -1)


def test_environments_that_their_table_does_not_describe_are_refused():
    broken, fickle = shifted_env(), shifted_env()
    broken.P[5][0], fickle.fickle_passenger = [(1, 0, 0, False)], True
    for env, message in [
        (gymnasium.wrappers.TransformReward(make_env("FrozenLake"), abs), "wrapper TransformReward"),
        (make_env("Blackjack"), "no transition table"),
        (make_env("MountainCar"), "observation space Box.* is not supported"),
        (fickle, "fickle"),
        (broken, "For the state 5 it does not"),
    ]:
        with pytest.raises(ValueError, match=message):
            MDP.from_gymnasium(env)
    with pytest.raises(TypeError, match="one Gymnasium environment"):
        MDP.from_gymnasium("FrozenLake-v1")
