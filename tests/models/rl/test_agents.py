"""What both agents must do. They take no X and y, so the suite for estimators leaves them out."""

import _thread
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastml
from fastml import MDP, LinearQLearning, ModelFileError, QLearning, crawler, gridworld, value_iteration
from tests.models.rl.problems import BOARD, ScriptedEnv, make_env, one_state, random_log

WORLD = gridworld(BOARD, slip=0.2)
NAMED = MDP.from_successors(lambda s: [("on", ("at", (s[1] + 1) % 3), 1, s[1]), ("off", s, 1, 0.5)], ("at", 0))
FEATURES = sp.eye_array(48, format="csr") + sp.eye_array(48, k=4) / 4
# An agent, its source, the training length before and after an interruption, and some observations.
CASES = {
    "table": (QLearning(0.9), WORLD, "n_steps", 1001, range(12)),
    "schedules": (QLearning(epsilon=(1, 0, 1500), learning_rate=(1, 0.1, 1500)), NAMED, "n_steps", 1001, NAMED.states),
    "table in env": (QLearning(), crawler(max_episode_steps=70).to_gymnasium(), "n_episodes", 10, range(16)),
    "matrix": (LinearQLearning(features=FEATURES), WORLD, "n_episodes", 100, range(12)),
    "tiles": (LinearQLearning(), make_env("CartPole"), "n_episodes", 5, np.eye(4) / 50),
}
AGENTS = [QLearning, LinearQLearning]


@pytest.mark.parametrize("case", CASES)
def test_a_saved_pickled_or_copied_agent_resumes_exactly(case, tmp_path):
    template, source, unit, count, observations = CASES[case]
    unbroken, stopped = clone(template).fit(source, **{unit: 2 * count}), clone(template).fit(source, **{unit: count})
    stopped.save(tmp_path / "agent")
    for restored in fastml.load(tmp_path / "agent"), pickle.loads(pickle.dumps(stopped)), copy.deepcopy(stopped):
        assert (repr(restored), vars(restored).keys()) == (repr(stopped), vars(stopped).keys())
        assert restored.states_ is None or repr(restored.solution_) == repr(stopped.solution_)
        restored.partial_fit(source, **{unit: count})
        assert_array_equal(restored.q_values(observations), unbroken.q_values(observations))
        assert_array_equal(restored.returns_, unbroken.returns_)
        assert restored.n_steps_ == unbroken.n_steps_


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("table", {"q": np.zeros((11, 4))}),
        ("table", {"episode": (12, 0, 0.0)}),
        ("table", {"states": (0, 13)}),
        ("table", {"states": None}),
        ("table", {"is_met": np.zeros(11, bool)}),
        ("table", {"seed": 2**70}),
        ("table", {"board": {"rewards": np.zeros((2, 2)), "walls": np.zeros((2, 2), bool), "arrows": "↑→↓←"}}),
        ("table in env", {"recent": np.array([[0.0, 4, 0, 0]])}),
        ("matrix", {"weights": np.zeros(47)}),
        ("matrix", {"features": sp.eye_array(47)}),
        ("matrix", {"leaks": np.zeros(47)}),
        ("matrix", {"peaks": np.zeros(1)}),
        ("tiles", {"n_tiles": 3}),
        ("tiles", {"n_tilings": 0}),
        ("tiles", {"bounds": np.zeros((2, 0))}),
    ],
)
def test_an_altered_file_is_refused(case, change, tmp_path):
    template, source, unit, _, _ = CASES[case]
    agent = clone(template).fit(source, **{unit: 1})
    state = agent._state()
    agent._state = lambda: state | change
    agent.save(tmp_path / "agent")
    with pytest.raises(ModelFileError, match="damaged or was altered"):
        fastml.load(tmp_path / "agent")


@pytest.mark.parametrize("kind", AGENTS)
def test_one_seed_gives_one_agent_on_any_thread(kind):
    with ThreadPoolExecutor(3) as pool:
        first, same, other = pool.map(lambda seed: kind(random_state=seed).fit(WORLD, 5000).q_, [1, 1, 2])
    assert_array_equal(first, same)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("kind", AGENTS)
def test_every_parameter_is_checked_by_name(kind):
    for name in kind().get_params():
        for bad in (object(), float("nan"), [-1, -1], (1, 2, 0), "x"):
            with pytest.raises(ValueError, match=name):
                kind(**{name: bad}).fit(WORLD, 1)
    for options in {"n_steps": 0}, {"n_episodes": -1}, {"n_steps": 1.5}:
        with pytest.raises(ValueError, match=next(iter(options))):
            kind().fit(WORLD, **options)
    with pytest.raises(ValueError, match="discount must be a number from 0 to 1"):
        kind(discount=1.5).fit(WORLD)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("junk", [None, 3, "text", [[]], [[1, 2], [3]], [object()] * 2, np.zeros((2, 2, 2)), {"a": 1}])
def test_invalid_input_raises_value_or_type_error(kind, junk):
    with pytest.raises((ValueError, TypeError)):
        kind().fit(junk)
    with pytest.raises((ValueError, TypeError)):
        kind().fit(WORLD, 1).predict(junk)


@pytest.mark.parametrize("kind", AGENTS)
def test_an_unfitted_agent_says_so(kind, tmp_path):
    for use in lambda a: a.act(0), lambda a: a.policy_, lambda a: a.plot_returns(), lambda a: a.save(tmp_path / "a"):
        with pytest.raises(fastml.NotFittedError):
            use(kind())


@pytest.mark.parametrize("kind", AGENTS)
def test_a_failed_call_leaves_the_agent_as_it_was(kind):
    agent, control = kind().fit(WORLD, 100), kind().fit(WORLD, 100)
    broken, rewards = WORLD.to_gymnasium(), iter([1, 1, np.inf])
    broken.step = lambda action: (0, next(rewards), False, False, {})
    for source in broken, one_state(), [*random_log(WORLD.to_gymnasium(), 5), (0, 0, 1, None, False)]:
        with pytest.raises(ValueError, match=r"reward inf|not the states and actions|no next state"):
            agent.partial_fit(source)
    assert_array_equal(agent.partial_fit(WORLD, 100).q_, control.partial_fit(WORLD, 100).q_)


@pytest.mark.parametrize("kind", AGENTS)
def test_an_agent_adapts_to_a_changed_board(kind):
    agent = kind(0.5, learning_rate=0.5).fit(gridworld([[0, 0, 0, 8]]), 2001)
    agent.partial_fit(gridworld([[4, 0, 0, 0]]), 2000)
    assert agent.values_ == pytest.approx([0, 4, 2, 1])


@pytest.mark.parametrize("agent", [QLearning(), LinearQLearning(), LinearQLearning(bounds=([1], [2]))])
def test_an_action_is_closed_until_it_is_seen_or_declared(agent, tmp_path):
    log = [(1, 1, -1, 2, False), (1, 2, -5, None, True), (2, 1, -1, None, True), (2, 2, -3, None, True)] * 200
    clone(agent).fit(log).save(tmp_path / "agent")
    loaded = fastml.load(tmp_path / "agent")
    assert loaded.q_values([1])[0] == pytest.approx([-np.inf, -1.99, -5], abs=0.01)
    assert loaded.partial_fit([(2, 0, -9, None, True)]).q_values([2])[0, 0] == pytest.approx(-9)


def test_unseen_actions_stay_closed_as_the_table_grows():
    agent = QLearning().fit([(0, 1, -1, None, True)]).partial_fit([(2, 3, -1, None, True)])
    assert np.isfinite(agent.q_[1]).tolist() == [False, True, False, True]


@pytest.mark.parametrize("discount", [0.5, 1])
@pytest.mark.parametrize("agent", [QLearning(), LinearQLearning(), LinearQLearning(bounds=([0], [1]))])
def test_learning_from_a_log_is_batch_constrained(agent, discount, tmp_path):
    log = [(1, 1, -4, None, True), (1, 2, -6, None, True), (0, 0, -1, 1, False)]
    clone(agent).set_params(discount=discount).fit(log).save(tmp_path / "agent")
    loaded, closed = fastml.load(tmp_path / "agent"), -np.inf
    assert_allclose(loaded.q_values([0, 1]), [[-1 - 4 * discount, closed, closed], [closed, -4, -6]])
    assert loaded.predict([0, 1]).tolist() == [0, 1]
    assert [loaded.act(1, mask) for mask in (None, [1, 0, 1], [1, 0, 0])] == [1, 2, 0]


@pytest.mark.parametrize("kind", AGENTS)
def test_an_mdp_opens_what_a_log_never_tried(kind):
    agent = kind(0.5).partial_fit([(0, 3, 0, 0, False)], states=3, actions=4)
    assert agent.policy_[0] == 3
    assert agent.partial_fit(gridworld([[0, 0, 8]]), 5000).values_ == pytest.approx([4, 8, 0])


@pytest.mark.parametrize("kind", AGENTS)
def test_a_distant_reward_keeps_its_whole_value_without_a_discount(kind, tmp_path):
    corridor, log = gridworld([[0] * 100 + [10]]), [(s, 1, 10 * (s == 99), s + 1, s == 99) for s in range(100)][::-1]
    kind(1).fit(corridor, 10**6).save(tmp_path / "agent")
    from_logs = kind(1).partial_fit(log[:1], states=None if kind is QLearning else 101).partial_fit(log[1:])
    for agent in kind.load(tmp_path / "agent"), from_logs:
        assert agent.values_[0] == agent.q_values([0]).max() == pytest.approx(10)
        assert (agent.act(0), *agent.predict([50]), agent.policy_[70]) == (1, 1, 1)


@pytest.mark.parametrize("kind", AGENTS)
def test_a_changing_mask_erases_nothing(kind):
    rng, mask = np.random.default_rng(0), np.array([True, False, False])

    def respond(action):
        assert mask[action]
        mask[1] = rng.random() < 0.5
        return 0, [1, 5][action], False, False, {"action_mask": mask}

    env = ScriptedEnv(Discrete(1), Discrete(3), 0, respond)
    env.reset = lambda seed: (0, {"action_mask": mask})
    agent = kind(0.5, initial_value=20).fit(env, 5000)
    assert agent.q_[0] == pytest.approx([4, 8, -np.inf], abs=0.4)  # A state is worth (1 + 5) / 2 / (1 - 0.5).
    assert [agent.act(0, flags) for flags in (None, [1, 0, 0], [1, 1, 0], [1, 1, 1])] == [1, 0, 1, 2]


@pytest.mark.parametrize("kind", AGENTS)
def test_an_agent_detects_terminal_states_and_grids_in_an_environment(kind):
    env = ScriptedEnv(Discrete(2), Discrete(1), 0, lambda _: (1, 3, True, False, {}))
    agent = kind(initial_value=20).fit(env, 5)
    assert (agent.values_.tolist(), agent.policy_.tolist()) == ([3, 0], [0, -1])
    for env in make_env("FrozenLake"), gridworld("0 # 1 \n 0 0 0").to_gymnasium():
        agent = kind(initial_value=20).fit(env, 50)
        assert_array_equal(agent.policy_ < 0, MDP.from_gymnasium(env).terminal)
        assert "[1]" in repr(agent.solution_)


@pytest.mark.parametrize("kind", AGENTS)
def test_a_data_frame_has_an_observation_in_each_row(kind):
    for source, states in (WORLD, [4, 5, 6]), (NAMED, list(NAMED.states)):
        agent = kind().fit(source, 1000)
        assert_array_equal(agent.q_values(pd.DataFrame(states)), agent.q_values(states))


@pytest.mark.parametrize(
    "run",
    [
        lambda n: QLearning().fit(crawler(), n),
        lambda n: LinearQLearning().fit(crawler(), n),
        lambda n: QLearning().fit(crawler().to_gymnasium(), n),
        lambda n: value_iteration(MDP(np.eye(3)[[1, 0, 2], None], [1, 0, 2]), 1 - 1 / min(n, 10**12)),
    ],
)
def test_ctrl_c_ends_an_endless_run(run, monkeypatch):
    monkeypatch.setattr("fastml.models.rl.policy_iteration.MarkovRewardProcess.is_cheap_to_factorize", lambda _: False)
    run(2)  # Compile first.
    timer = threading.Timer(0.05, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run(10**15)
    finally:
        timer.cancel()
