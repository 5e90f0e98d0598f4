"""Q-learning against a Python loop on Gymnasium, and value iteration against pymdptoolbox and a SciPy loop."""

import random
import tracemalloc
import warnings
from typing import Any

import gymnasium
import numpy as np
import scipy.sparse as sp
from mdptoolbox.mdp import ValueIteration

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import timed, timed_once
from benchmarks.compare.report import Table, at_least, at_most, duration, speed_up
from benchmarks.suites.acting import maze, random_mdp

_TOL = 1e-6
_DISCOUNT, _EPSILON, _RATE = 0.99, 0.1, 0.5


def _make_env(name: str, **options: Any) -> gymnasium.Env:
    return gymnasium.make(f"{name}-v{gymnasium.envs.registration.find_highest_version(None, name)}", **options)


def _relative_value(mdp: fastml.MDP, policy: np.ndarray, discount: float) -> float:
    """1 minus the policy's regret at the start state, as a share of the optimal value."""
    best = mdp.start @ fastml.value_iteration(mdp, discount).values
    return 1 - (best - mdp.start @ mdp.evaluate(policy, discount)) / abs(best)


def steps(data: Data) -> Table:
    table = Table(
        "Q-learning on Taxi",
        f"Steps a second on one thread, with γ = {_DISCOUNT}, ε = {_EPSILON} and η = {_RATE}. The Python loop keeps "
        "its Q-table in lists, which beats NumPy here, and steps the environment without its wrappers. fastml's time "
        "includes reading the environment's transition table. Its defaults make two updates a step.",
        ["Learner", "Steps", "Steps a second", "Speed-up", "Value / optimal"],
    )
    env, n_steps = _make_env("Taxi"), 300_000 // data.every
    mdp = fastml.MDP.from_gymnasium(env)
    agent = fastml.QLearning(_DISCOUNT, epsilon=_EPSILON, learning_rate=_RATE)
    agent.fit(mdp, 1)  # This compiles.
    peer = timed(_python_loop, env.unwrapped, n_steps)
    runs = {"Python loop": (n_steps, peer)}
    for name, learner in {"fastml": agent, "fastml, default parameters": fastml.QLearning(_DISCOUNT)}.items():
        runs[name] = 100 * n_steps, timed(_compiled_loop, learner, env, 100 * n_steps)
    for name, (count, run) in runs.items():
        times = run.seconds / count, peer.seconds / n_steps
        ratio = speed_up(*times, 300) if name.startswith("fastml") else ""
        share = _relative_value(mdp, run.result, _DISCOUNT)
        table.add(name, f"{count:,}", f"{count / run.seconds:,.0f}", ratio, f"{share:.3f}")
    return table


def _compiled_loop(agent: fastml.QLearning, env: gymnasium.Env, n_steps: int) -> np.ndarray:
    return agent.fit(fastml.MDP.from_gymnasium(env), n_steps).policy_


def _python_loop(env: gymnasium.Env, n_steps: int) -> np.ndarray:
    rng, actions = random.Random(0), range(env.action_space.n)
    q = [[0.0] * len(actions) for _ in range(env.observation_space.n)]
    state, length = env.reset(seed=0)[0], 0
    for _ in range(n_steps):
        row = q[state]
        action = rng.choice(actions) if rng.random() < _EPSILON else row.index(max(row))
        state, reward, terminated, _, _ = env.step(action)
        row[action] += _RATE * (reward + (0 if terminated else _DISCOUNT * max(q[state])) - row[action])
        length += 1
        if terminated or length == 200:
            state, length = env.reset()[0], 0
    return np.argmax(q, axis=1)


def planning(data: Data) -> Table:
    table = Table(
        "Value iteration on 10,000 states",
        f"One thread, four actions, and an error of at most {_TOL}. The maze is a slippery 100 by 100 gridworld. In "
        "the random MDP each action has three successors. The SciPy loop makes one product with all actions stacked, "
        "and stops on the span seminorm of the change, which is the earliest that the error bound allows. "
        "pymdptoolbox gets sparse matrices and runs once. Most of its time goes to validating them and bounding its "
        "number of iterations, so in that row both sides start from arrays, and its `run` alone has a row of its own.",
        ["MDP", "γ", "Peer", "fastml", "Peer's time", "Speed-up", "Largest difference"],
    )
    side = round(100 / data.every**0.5)
    for name, mdp in {"maze": maze(side), "random": random_mdp(side**2)}.items():
        by_action = [mdp.transitions[action :: mdp.n_actions] for action in range(mdp.n_actions)]
        for discount in 0.95, 0.99:
            fastml.value_iteration(mdp, discount)
            ours = timed(lambda: fastml.value_iteration(mdp, discount, tol=_TOL).values)  # noqa: B023
            stacked = _with_int32_indices(discount * sp.vstack(by_action, "csr"))
            comparisons = {"SciPy loop": (ours, timed(_scipy_loop, stacked, mdp.rewards.T.ravel(), discount), 2)}
            if (name, discount) == ("maze", 0.95):
                comparisons |= _against_pymdptoolbox(mdp, by_action, discount, ours)
            for peer, (run, theirs, floor) in comparisons.items():
                times = run.seconds, theirs.seconds
                ratio = speed_up(*times, floor) if floor else f"{times[1] / times[0]:.1f}x"
                gap = at_most(np.abs(run.result - theirs.result).max(), 3 * _TOL, "{:.1e}")
                table.add(name, discount, peer, duration(run.seconds), duration(theirs.seconds), ratio, gap)
    return table


def _with_int32_indices(matrix: Any) -> sp.csr_matrix:
    return sp.csr_matrix((matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape)


def _scipy_loop(discounted: sp.csr_matrix, rewards: np.ndarray, discount: float) -> np.ndarray:
    values, horizon = np.zeros(discounted.shape[1]), discount / (1 - discount)
    while True:
        q = discounted @ values
        q += rewards
        values, old = q.reshape(-1, len(values)).max(axis=0), values
        changes = values - old
        low, high = changes.min(), changes.max()
        if (high - low) / 2 * horizon <= _TOL:
            return values + (high + low) / 2 * horizon


def _against_pymdptoolbox(mdp: fastml.MDP, by_action: list[Any], discount: float, solving: Any) -> dict[str, Any]:
    """It has no terminal states, so those loop on themselves. Its epsilon bounds the span, which is twice the error."""
    loops = [_with_int32_indices(matrix + sp.diags_array(mdp.terminal * 1.0).tocsr()) for matrix in by_action]
    rewards, terminal = mdp.rewards, mdp.terminal
    ours = timed(
        lambda: fastml.value_iteration(fastml.MDP(loops, rewards, terminal=terminal), discount, tol=_TOL).values
    )
    with warnings.catch_warnings(action="ignore", category=sp.SparseEfficiencyWarning):
        setup = timed_once(ValueIteration, loops, rewards, discount, 2 * _TOL)
    run = timed_once(setup.result.run)._replace(result=np.array(setup.result.V))
    whole = run._replace(seconds=setup.seconds + run.seconds)
    return {"pymdptoolbox": (ours, whole, 20), "pymdptoolbox's `run`": (solving, run, None)}


def planning_memory(data: Data) -> Table:
    table = Table(
        "Value iteration at scale",
        f"Slippery mazes, with γ = 0.95 and an error of at most {_TOL}. The peak counts every array that building "
        "and solving allocate.",
        ["States", "Transitions", "Building", "Solving", "Peak", "Bytes a transition"],
    )
    fastml.value_iteration(maze(10))
    for side in 100, 316, 1000:
        tracemalloc.start()
        built = timed_once(maze, side // data.every)
        solved = timed_once(lambda mdp: fastml.value_iteration(mdp, 0.95, tol=_TOL), built.result)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        n_transitions = 12 * np.count_nonzero(~built.result.terminal)
        sizes = f"{built.result.n_states:,}", f"{n_transitions:,}"
        times = duration(built.seconds), duration(solved.seconds)
        table.add(*sizes, *times, f"{peak / 1e6:,.0f} MB", at_most(peak / n_transitions, 80, "{:.0f}"))
    return table


def policies(data: Data) -> Table:
    table = Table(
        "QLearning with default parameters",
        "The exact value of the greedy policy at the start state, relative to the optimal policy's, for the worst of "
        "five seeds. The last column is for one seed in the live environment, where the agent takes far fewer steps.",
        ["Environment", "γ", "Steps", "Time", "Value / optimal", "Live"],
    )
    environments = {
        "slippery FrozenLake 8x8": _make_env("FrozenLake8x8"),
        "Taxi": _make_env("Taxi"),
        "CliffWalking": _make_env("CliffWalking"),
    }
    for name, env in environments.items():
        mdp = fastml.MDP.from_gymnasium(env)
        for discount in 0.95, 0.99:
            runs = [timed_once(fastml.QLearning(discount, random_state=seed).fit, mdp) for seed in range(5)]
            worst = min(_relative_value(mdp, run.result.policy_, discount) for run in runs)
            live = _relative_value(mdp, fastml.QLearning(discount).fit(env, 500_000 // data.every).policy_, discount)
            cost = f"{runs[0].result.n_steps_:,}", duration(min(run.seconds for run in runs))
            table.add(name, discount, *cost, at_least(worst, 0.98, "{:.3f}"), f"{live:.3f}")
    return table


def control(data: Data) -> Table:
    table = Table(
        "LinearQLearning with tile coding",
        "Default parameters, 200,000 steps in the live environment, and then the mean return of 100 greedy episodes.",
        ["Environment", "Seed", "Time", "Mean return"],
    )
    for name, n_seeds in {"MountainCar": 3, "CartPole": 1, "Acrobot": 1}.items():
        for seed in range(n_seeds):
            env = _make_env(name)
            run = timed_once(fastml.LinearQLearning(random_state=seed).fit, env, 200_000 // data.every)
            mean = np.mean([_greedy_return(run.result, env, episode) for episode in range(100)])
            shown = at_least(mean, -130, "{:.1f}") if name == "MountainCar" else f"{mean:.1f}"
            table.add(name, seed, duration(run.seconds), shown)
    return table


def _greedy_return(agent: fastml.LinearQLearning, env: gymnasium.Env, seed: int) -> float:
    (observation, _), total, terminated, truncated = env.reset(seed=seed), 0.0, False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total += reward
    return total
