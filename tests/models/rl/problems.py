"""Small problems, and naive ways to solve them."""

import itertools

import gymnasium
import numpy as np

from fastml import MDP

BOARD = [[0, 0, -1, 5], [0, 0, 0, 0], [1, 0, -1, 10]]
BOARD_VALUES = np.ravel([[8.1451, 8.5738, 0, 0], [8.5738, 9.025, 9.5, 10], [0, 8.5738, 0, 0]])


def random_arrays(seed, n_states=12, n_actions=3, n_outcomes=3, *, ends=True):
    """The arguments of `MDP`, with rewards of both signs, closed actions and, if it `ends`, terminal states."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((n_states, n_actions, n_states))
    for row in transitions.reshape(-1, n_states):
        np.add.at(row, rng.integers(n_states, size=n_outcomes), rng.dirichlet(np.ones(n_outcomes)))
    is_open = rng.random((n_states, n_actions)) < 0.7
    is_open[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    is_open[-2:] &= not ends
    return {"transitions": transitions, "rewards": rng.normal(size=transitions.shape), "open_actions": is_open}


def naive_q(transitions, rewards, open_actions, discount):
    values = np.zeros(len(transitions))
    for _ in range(int(35 / (1 - discount))):
        q = np.where(open_actions, (transitions * (rewards + discount * values)).sum(axis=2), -np.inf)
        q[~open_actions.any(axis=1)] = 0
        values = q.max(axis=1)
    return q


def naive_q_learning(rows, shape, discount, rate_at):
    q, is_tried = np.zeros(shape), np.zeros(shape, bool)
    for step, (state, action, reward, after, terminated) in enumerate(rows):
        future = discount * (not terminated) * max(q[after, is_tried[after]], default=0)
        q[state, action] -= rate_at(step) * (q[state, action] - (reward + future))
        is_tried[state, action] = True
    return np.where(is_tried | ~is_tried.any(axis=1, keepdims=True), q, -np.inf)


def every_policy(mdp):
    return itertools.product(*(np.flatnonzero(row) if row.any() else [-1] for row in mdp.open_actions))


def random_log(env, n_rows):
    """A random rollout, among the open actions."""
    rng, rows = np.random.default_rng(0), []
    state, info = env.reset(seed=0)
    for _ in range(n_rows):
        action = int(rng.choice(np.flatnonzero(info.get("action_mask", np.ones(env.action_space.n)))))
        after, reward, terminated, truncated, info = env.step(action)
        rows.append((state, action, reward, after, terminated))
        state, info = env.reset() if terminated or truncated else (after, info)
    return rows


def make_env(name, **options):
    """Gymnasium's newest version of an environment."""
    versions = [spec.version for spec in gymnasium.registry.values() if spec.name == name and not spec.namespace]
    return gymnasium.make(f"{name}-v{max(versions)}", **options)


def one_state(limit=5):
    return MDP([[[1]]], [[1]], max_episode_steps=limit)


class ScriptedEnv(gymnasium.Env):
    """An environment made of its spaces, its first observation, and a function from an action to a step's result."""

    def __init__(self, observation_space, action_space, first, respond):
        self.observation_space, self.action_space = observation_space, action_space
        self.first, self.step = first, respond

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.first, {}
