import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import fastml
from fastml import MDP, ConvergenceWarning, LinearQLearning, QLearning, crawler, gridworld, value_iteration
from tests.models.rl.problems import (
    BOARD,
    BOARD_VALUES,
    ScriptedEnv,
    make_env,
    naive_q_learning,
    one_state,
    random_arrays,
    random_log,
)


def relative_regret(mdp, agent):
    """The fraction of the optimal start value that the agent's greedy policy misses."""
    best = mdp.start @ value_iteration(mdp, agent.discount).values
    return (best - mdp.start @ mdp.evaluate(agent.policy_, agent.discount)) / abs(best)


def bandit(rewards, is_open=None):
    """One choice, after which the episode ends."""
    transitions = np.zeros((2, len(rewards), 2))
    transitions[..., 1] = 1
    return MDP(transitions, [rewards] * 2, terminal=[1], open_actions=is_open and [is_open] * 2)


@pytest.mark.parametrize("seed", range(5))
def test_epsilon_greedy_converges_to_the_optimal_values(seed):
    agent = QLearning(0.95, epsilon=0.5, learning_rate=0.5, random_state=seed).fit(gridworld(BOARD), 200_000)
    assert_allclose(agent.values_, BOARD_VALUES, atol=1e-4)
    assert_allclose(agent.q_, value_iteration(gridworld(BOARD), 0.95).q, atol=1e-4)


def test_without_exploring_most_seeds_settle_for_a_smaller_reward():
    world = gridworld(BOARD)
    agents = [QLearning(0.95, epsilon=0, learning_rate=0.5, random_state=seed).fit(world, 5000) for seed in range(40)]
    rewards = [agent.returns_[-1] for agent in agents]
    assert sum(reward < 10 for reward in rewards) > 25
    assert set(rewards) <= {1, 5, 10}


def test_optimistic_initial_values_explore_without_epsilon():
    assert QLearning(0.95, epsilon=0, initial_value=20).fit(gridworld(BOARD), 20_000).returns_[-1] == 10


@pytest.mark.parametrize("seed", range(3))
def test_the_learnt_gait_is_as_fast_as_value_iterations(seed):
    def distance(policy):
        env = crawler(max_episode_steps=None).to_gymnasium()
        state, total = env.reset()[0], 0
        for _ in range(300):
            state, reward, *_ = env.step(policy[state])
            total += reward
        return total

    best = distance(value_iteration(crawler(), 0.95).policy)
    assert best > 200
    assert distance(QLearning(0.95, random_state=seed).fit(crawler()).policy_) == pytest.approx(best)


def test_truncation_still_bootstraps():
    env = TimeLimit(ScriptedEnv(Discrete(1), Discrete(1), 0, lambda _: (0, 1, False, False, {})), 5)
    for source in one_state(5), one_state(5).to_gymnasium(), env:
        agent = QLearning(0.9).fit(source, 3000)
        assert agent.q_[0, 0] == pytest.approx(10, abs=0.01)
        assert agent.returns_.tolist() == [5] * 600
    assert QLearning(0.9, max_episode_steps=2).fit(env, 5).returns_.tolist() == [2, 2]
    assert QLearning(0.9).fit(one_state(None), 2500).returns_.tolist() == [1000, 1000]


@pytest.mark.parametrize(
    ("name", "options", "n_steps"),
    [("FrozenLake", {"map_name": "8x8"}, None), ("Taxi", {}, 10**6), ("CliffWalking", {}, 10**6)],
)
def test_defaults_come_within_two_percent_of_the_best_policy(name, options, n_steps):
    mdp = MDP.from_gymnasium(make_env(name, **options))
    assert relative_regret(mdp, QLearning().fit(mdp, n_steps)) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_planning_finds_a_reward_that_a_random_walk_would_not(seed):
    bridge = gridworld([[-1] * 21, [1, *[0] * 19, 10], [-1] * 21], slip=0.02)
    assert relative_regret(bridge, QLearning(0.99, random_state=seed).fit(bridge, 500_000)) < 0.02


@pytest.mark.parametrize("ends", [False, True])
def test_values_converge_on_a_random_mdp_with_closed_actions(ends):
    mdp = MDP(**random_arrays(3, ends=ends))
    assert_allclose(QLearning(0.8).fit(mdp).q_, value_iteration(mdp, 0.8).q, atol=0.15)


def test_without_a_discount_the_policy_still_reaches_the_goal():
    world = gridworld(BOARD)
    assert world.evaluate(QLearning(1).fit(world, 100_000).policy_, 1)[0] == 10
    with pytest.raises(ValueError, match="grow without bound"):
        QLearning(1).fit(one_state())
    with pytest.warns(ConvergenceWarning, match="No episode ended"):
        QLearning(1).fit(one_state().to_gymnasium(), 20)


@pytest.mark.parametrize("discount", [0.9999, 1])
def test_zero_reward_cycles_keep_no_maximisation_bias(discount):
    lake = MDP.from_gymnasium(make_env("FrozenLake"))
    agent = QLearning(discount).fit(lake)
    assert relative_regret(lake, agent) < 0.01
    assert agent.values_[0] == pytest.approx(value_iteration(lake, discount).values[0], abs=0.01)


def test_expected_updates_solve_the_gamblers_problem():
    def bets(purse):
        for bet in range(1, min(purse, 40 - purse) + 1):
            yield from [(bet, purse + bet, 0.4, purse + bet == 40), (bet, purse - bet, 0.6, 0)]

    mdp = MDP.from_successors(bets, 20)
    assert relative_regret(mdp, QLearning(1).fit(mdp, 2 * 10**6)) < 0.02


@pytest.mark.parametrize("slip", [0, 0.1])
def test_without_a_discount_a_distant_reward_is_worth_all_of_itself(slip):
    corridor = gridworld([[1, *[0] * 150, 1.1]], start=(0, 1), slip=slip)
    assert relative_regret(corridor, QLearning(1).fit(corridor, 10**6)) < 1e-6


def patience_log(prizes, stops):
    """Each episode walks 150 free steps to a prize. Stopping pays 1."""
    walk = [(step, "go", 0, step + 1, False) for step in reversed(range(150))]
    rows = [row for prize in prizes for row in [(150, "go", prize, None, True), *walk]]
    return [(step, "stop", 1, None, True) for step in stops] + rows


@pytest.mark.parametrize("kind", [QLearning, LinearQLearning])
@pytest.mark.parametrize(("prizes", "stops"), [([1.001], range(150)), ([1.2, 1.0] * 200, [0])], ids=["sure", "noisy"])
def test_the_policy_from_a_log_agrees_with_its_q_values(kind, prizes, stops, tmp_path):
    kind(1).fit(patience_log(prizes, stops)).save(tmp_path / "agent")
    agent = fastml.load(tmp_path / "agent")
    assert agent.act(0) == agent.act(0, [True, True]) == agent.actions_[agent.policy_[0]] == "go"
    assert agent.values_[0] == pytest.approx(np.mean(prizes), abs=0.01)


def test_an_agent_of_format_1_keeps_its_policy_until_it_learns_again(tmp_path):
    agent = QLearning(1).fit(log := patience_log([1.2, 1.0] * 200, [0]))
    state = {key: value for key, value in agent._state().items() if key != "has_fallen"}
    agent._state = lambda: state
    agent.save(tmp_path / "agent")
    old = fastml.load(tmp_path / "agent")
    assert (old.act(0), old._state().keys()) == ("stop", state.keys())
    assert old.partial_fit(log[:1]).act(0) == "go"


@pytest.mark.parametrize("flag", ["truncated", "TimeLimit.truncated", "timeouts"])
def test_a_row_that_is_done_because_it_is_truncated_still_bootstraps(flag):
    cuts = np.arange(5000) % 5 == 4
    log = pd.DataFrame({"s": 0, "a": 0, "r": 1, "s2": 0, "done": cuts, flag: np.where(cuts, True, None)})
    assert QLearning(0.9).fit(log).q_.item() == pytest.approx(10, abs=0.001)
    assert value_iteration(MDP.from_transitions(log), 0.9).values.item() == pytest.approx(10)
    with pytest.raises(ValueError, match="True, False or empty"):
        QLearning().fit(log.assign(**{flag: 2}))


def test_an_episode_may_terminate_just_as_its_time_runs_out():
    def q(**flags):
        log = {"s": [0, 1], "a": [0, 0], "r": [1, 1], "s2": [0, 0]} | flags
        return QLearning(0.5, learning_rate=1).fit(log).q_[1, 0]

    assert q(terminated=[0, 1], truncated=[0, 1]) == q(done=[0, 1], truncated=[1, 1]) == 1
    assert q(done=[0, 1], truncated=[0, 1]) == 1.5


def test_negative_values_keep_the_requested_discount():
    corridor = gridworld([[0] * 20 + [-1]], step_reward=-1)
    assert QLearning(1).fit(corridor, 10**5).values_[0] == pytest.approx(-21)


def test_random_actions_are_uniform_among_the_open_ones():
    returns = QLearning(epsilon=0.6).fit(bandit([1, 9, 2, 3], [1, 0, 1, 1]), 30_000).returns_
    rewards, counts = np.unique(returns, return_counts=True)
    assert rewards.tolist() == [1, 2, 3]
    assert chisquare(counts, [6000, 6000, 18_000]).pvalue > 0.001


def test_ties_are_broken_uniformly():
    world = bandit([1, 2, 3])
    firsts = [QLearning(epsilon=0, random_state=seed).fit(world, 1).returns_[0] for seed in range(600)]
    assert chisquare(np.unique(firsts, return_counts=True)[1], [200] * 3).pvalue > 0.001


def test_starts_and_outcomes_are_sampled_with_their_probabilities():
    probabilities = np.arange(1, 8) / 28
    mdp = MDP.from_successors(
        lambda s: [("go", None, p, 7 * s + k) for k, p in enumerate(probabilities)] if s is not None else [],
        {0: 0.2, 1: 0, 2: 0.8},
    )
    rewards, counts = np.unique(QLearning().fit(mdp, 50_000).returns_, return_counts=True)
    assert rewards.tolist() == [*range(7), *range(14, 21)]
    assert chisquare(counts, np.outer([10_000, 40_000], probabilities).ravel()).pvalue > 0.001


def test_epsilon_follows_its_schedule():
    returns = QLearning(epsilon=(1, 0, 40_000)).fit(bandit([0, 1]), 50_000).returns_
    assert_allclose(returns.reshape(5, -1).mean(axis=1), [0.5625, 0.6875, 0.8125, 0.9375, 1], atol=0.02)


@pytest.mark.parametrize(("rate", "rate_at"), [(0.3, lambda t: 0.3), ((1, 0.1, 900), lambda t: max(0.1, 1 - t / 1000))])
def test_logs_match_naive_q_learning_in_any_batches(rate, rate_at):
    rows = random_log(gridworld(BOARD, slip=0.2, step_reward=-0.1).to_gymnasium(), 1500)
    whole, pieces = QLearning(0.9, learning_rate=rate).fit(np.array(rows)), QLearning(0.9, learning_rate=rate)
    for first in range(0, 1500, 7):
        pieces.partial_fit(rows[first : first + 7], states=12, actions=4)
    assert_allclose(whole.q_, naive_q_learning(rows, (12, 4), 0.9, rate_at), atol=1e-12)
    assert_array_equal(pieces.q_, whole.q_)
    assert (pieces.n_steps_, len(pieces.returns_)) == (1500, 0)


def test_the_table_grows_with_new_names_and_earlier_results_stay():
    agent = QLearning(0.5, learning_rate=1).partial_fit([(("b", 1), "stop", 4, None, True)])
    before = agent.q_
    agent.partial_fit([("a", "go", 1, ("b", 1), False)]).partial_fit([(("b", 1), "stop", 6, None, True)])
    assert (agent.states_, agent.actions_) == ((("b", 1), "a"), ("stop", "go"))
    assert (before.tolist(), agent.q_.tolist()) == ([[4]], [[6, -np.inf], [-np.inf, 3]])
    assert (agent.predict(["a", ("b", 1)]).tolist(), agent.act("a"), agent.act("a", [1, 0])) == (
        ["go", "stop"],
        "go",
        "stop",
    )
    assert QLearning().partial_fit([(1, 0, 1, 0, True)]).partial_fit([(4, 2, 1, 0, True)]).q_.shape == (5, 3)
    with pytest.raises(ValueError, match="Unknown state 'c'"):
        agent.act("c")


def test_a_log_may_open_an_action():
    agent = QLearning(learning_rate=1).fit(bandit([1, 2], [1, 0]), 10).partial_fit([(0, 1, 5, 1, False)])
    assert agent.q_[0].tolist() == [1, 5]


def test_it_learns_in_a_gymnasium_environment():
    env = make_env("CliffWalking")
    assert relative_regret(MDP.from_gymnasium(env), QLearning().fit(env, 15_000)) < 1e-6


def test_a_policy_may_skip_only_unreachable_states():
    with pytest.raises(ValueError, match="state 0 the index"):
        MDP.from_gymnasium(make_env("CliffWalking")).evaluate([-1] * 48)


def test_a_log_points_to_the_names_that_an_environment_needs():
    log, lake = [(0, 1, 0, 4, False)], make_env("FrozenLake")
    with pytest.raises(ValueError, match=r"states=.*actions="):
        QLearning().fit(log).partial_fit(lake, 10)
    assert QLearning().partial_fit(log, states=16, actions=4).partial_fit(lake, 10).n_steps_ == 11


def test_it_respects_an_environments_action_mask():
    world = crawler()
    env, stayed = world.to_gymnasium("ansi"), []
    step = env.step

    def watched_step(action):
        before, result = env.render(), step(action)
        stayed.append(env.render() == before)  # Only a closed action leaves the crawler as it is.
        return result

    env.step = watched_step
    agent = QLearning().fit(env, 2000)
    assert stayed == [False] * 2000
    assert_array_equal(np.isfinite(agent.q_), world.open_actions)


def test_shifted_and_compound_spaces():
    first = np.array([3, -1])
    env = ScriptedEnv(
        MultiDiscrete([2, 2], start=[3, -2]), Discrete(3, start=7), first, lambda a: (first, a, True, False, {})
    )
    agent = QLearning().fit(env, 100)
    assert (agent.act(first), agent.predict(first[None]).tolist(), agent.policy_[1]) == (9, [9], 2)
    assert QLearning().fit(make_env("Blackjack"), n_episodes=20).q_.shape == (32 * 11 * 2, 2)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (make_env("MountainCar"), "observation space Box.* is not supported.*LinearQLearning"),
        (
            ScriptedEnv(MultiDiscrete([100] * 9), Discrete(2), 0, None),
            "observation space MultiDiscrete.* is not supported",
        ),
        (ScriptedEnv(Discrete(2), Box(0, 1), 0, None), "action space Box.* is not supported"),
        (ScriptedEnv(Discrete(2**31 - 1), Discrete(1000), 0, None), "would take"),
        (ScriptedEnv(Discrete(2), Discrete(2), 0, lambda _: (2, 0, False, False, {})), "Unknown state 2"),
        (ScriptedEnv(Discrete(2), Discrete(2), 0, lambda _: (0, np.nan, False, False, {})), "reward nan"),
        (
            ScriptedEnv(Discrete(2), Discrete(2), 0, lambda _: (0, 0, False, False, {"action_mask": [0, 0]})),
            "action_mask",
        ),
    ],
)
def test_unsupported_and_broken_environments_are_refused(env, message):
    with pytest.raises(ValueError, match=message):
        QLearning().fit(env, 10)
