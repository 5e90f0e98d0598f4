import doctest
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose, assert_array_equal

from fastml import MDP, QLearning, crawler, gridworld, value_iteration
from tests.models.rl.problems import BOARD, make_env, one_state, random_log

WALLED = [[0, None, 5], [0, 0, 0]]


@pytest.mark.parametrize(
    "board", ["0 # 5\n. . .", "\n  . # 5\n  . . .\n", ["0 # 5", "0 0 0"], np.array(WALLED, float), pd.DataFrame(WALLED)]
)
def test_a_board_has_several_formats(board):
    assert_allclose(value_iteration(gridworld(board), 0.5).values, [0.625, 0, 0, 1.25, 2.5, 5])


def test_slips_go_sideways_and_walls_and_edges_stop_moves():
    world = gridworld(WALLED, slip=0.2, step_reward=-1, start=(1, 2))
    moves = world.transitions.toarray().reshape(6, 4, 6)
    assert_allclose(moves[4, 0], [0, 0, 0, 0.1, 0.8, 0.1])
    assert_allclose(moves[5, 1], [0, 0, 0.1, 0, 0, 0.9])
    assert_allclose(world.rewards[5], [3, -0.5, -1, -0.5])
    assert world.start.argmax() == 5


@pytest.mark.parametrize(
    ("board", "options", "message"),
    [
        ([[0, 1], [0]], {}, "rows of one length"),
        ("..#5", {}, "spaces between squares"),
        (np.zeros(3), {}, "2-D"),
        ([[0, np.inf]], {}, "finite"),
        ([[1, None]], {}, "no empty square"),
        (WALLED, {"start": (0, 1)}, "start must be"),
        (WALLED, {"start": (5, 0)}, "start must be"),
        (WALLED, {"slip": 2}, "slip"),
    ],
)
def test_bad_boards_are_refused(board, options, message):
    with pytest.raises(ValueError, match=message):
        gridworld(board, **options)


def test_a_crawlers_action_moves_one_servo_one_notch_and_its_reverse_undoes_it():
    robot = crawler()
    pairs, after = robot.transitions.nonzero()
    before, actions = np.divmod(pairs, 4)
    assert len(pairs) == 48
    assert (np.abs(np.subtract(np.divmod(before, 4), np.divmod(after, 4))).sum(axis=0) == 1).all()
    assert_allclose(robot.rewards[before, actions], -robot.rewards[after, (actions + 2) % 4])
    assert not robot.rewards[0].any()  # The tip is in the air.


@pytest.mark.parametrize("mdp", [gridworld(WALLED, slip=0.3), crawler(), one_state()])
@pytest.mark.parametrize("render_mode", [None, "ansi"])
def test_they_pass_gymnasiums_checks(mdp, render_mode):
    check_env(mdp.to_gymnasium(render_mode))


def test_an_environment_steps_as_its_mdp_does():
    env = gridworld(WALLED, max_episode_steps=5).to_gymnasium("ansi")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    assert env.reset()[0] == 0
    steps = [env.step(action)[:4] for action in (2, 1)]
    assert env.render() == ". # 5\n. @ ."
    steps += [env.step(action)[:4] for action in (1, 0)]
    assert steps == [(3, 0, False, False), (4, 0, False, False), (5, 0, False, False), (2, 5, True, False)]
    env.reset()
    assert [env.step(0)[3] for _ in range(5)] == [False] * 4 + [True]
    with pytest.raises(ValueError, match="Unknown action -1"):
        env.step(-1)


def test_an_environment_gives_its_mdp_back():
    for world in gridworld(BOARD, slip=0.2, max_episode_steps=9), crawler():
        restored = MDP.from_gymnasium(world.to_gymnasium())
        assert repr(value_iteration(restored)) == repr(value_iteration(world))
        assert restored.max_episode_steps == world.max_episode_steps


def test_an_environments_slips_are_as_frequent_as_its_mdps():
    world = gridworld([[0, 0], [0, 0]], slip=0.4)
    counted = MDP.from_transitions(random_log(world.to_gymnasium(), 8000))
    assert_allclose(counted.transitions.toarray(), world.transitions.toarray(), atol=0.08)


def test_values_and_policy_print_as_a_board():
    expected = ["0.625 ↓      #      [5]", "1.250 →  2.500 →  5.000 ↑"]
    assert str(value_iteration(gridworld(WALLED), 0.5)).splitlines() == expected
    assert str(QLearning(0.5).fit(gridworld(WALLED)).solution_).splitlines() == expected
    assert str(value_iteration(gridworld(np.zeros((50, 20))))).endswith("(the top left of 50 by 20 squares)")
    lake = MDP.from_gymnasium(make_env("FrozenLake", desc=["SH", "FG"], is_slippery=False))
    assert str(value_iteration(lake, 0.5)).splitlines() == ["0.500 ↓    [0]", "1.000 →    [1]"]


def test_other_states_print_as_a_list_with_their_names_quoted():
    mdp = MDP.from_successors(lambda s: [("go\n", s + "x", 1, 1)] if len(s) < 25 else [], "")
    lines = str(value_iteration(mdp, 1)).splitlines()
    assert (lines[1].split(), lines[-1]) == (["''", "25", "'go\\n'"], "(and 6 more)")
    with pytest.raises(ValueError, match="lie on a board"):
        value_iteration(mdp).plot()


def test_the_heat_map_shows_the_values_and_the_arrows_point_along_the_policy():
    ax = value_iteration(gridworld(WALLED), 0.5).plot(Figure().subplots())
    [arrows] = [artist for artist in ax.collections if isinstance(artist, Quiver)]
    assert_array_equal(ax.images[-1].get_array().filled(0), [[0.625, 0, 0], [1.25, 2.5, 5]])
    assert (arrows.U.tolist(), arrows.V.tolist(), ax.yaxis_inverted()) == ([0, 1, 1, 0], [1, 0, 0, -1], True)
    assert [text.get_text() for text in ax.texts] == ["0.625", "5", "1.250", "2.500", "5.000"]
    assert not value_iteration(gridworld(np.eye(70))).plot(Figure().subplots()).texts


def test_the_learning_curve_is_a_running_mean():
    agent = QLearning().fit(gridworld(BOARD), n_episodes=200)
    [line] = agent.plot_returns(Figure().subplots(), window=10, label="mine").lines
    assert_allclose(line.get_ydata(), pd.Series(agent.returns_).rolling(10, min_periods=1).mean())
    assert line.get_label() == "mine"
    with pytest.raises(ValueError, match="No episode has finished"):
        QLearning().fit(one_state(), 1).plot_returns()


def test_a_missing_extra_says_what_to_install(monkeypatch):
    for module in "gymnasium", "matplotlib.pyplot":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install gymnasium"):
        crawler().to_gymnasium()
    with pytest.raises(ImportError, match="pip install matplotlib"):
        value_iteration(crawler()).plot()


def test_the_extras_are_imported_only_when_needed():
    script = "import sys; from fastml import QLearning, LinearQLearning, crawler, value_iteration; print(*sys.modules)"
    assert not {"gymnasium", "matplotlib"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.mark.parametrize("public", [MDP, crawler, gridworld, value_iteration])
def test_the_examples_in_docstrings_run(public):
    [test] = doctest.DocTestFinder(recurse=False).find(public)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0
