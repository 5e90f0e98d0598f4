"""The loops of learning: in an MDP, and in a live environment."""

from typing import Any, NamedTuple

import numpy as np

from fastml.core.memory import Array
from fastml.core.threads import checkpoint
from fastml.rl.q_function import Memory
from fastml.rl.simulation import MdpSampler, OpenEpisode, simulate
from fastml.rl.td_updates import AgentRules, choose_action, learn_step, learn_steps
from fastml.rl.transition_table import LARGEST_REWARD

ENDLESS = 2**61
_READS_PER_CALL = 2**24  # Of a Q or a weight, each of which may miss the cache.
_MOST_RETURNS_PER_CALL = 2**16
_STEPS_BETWEEN_CHECKS = 1024  # And between replays.
_MOST_RECENT = 2**17


class AgentBookmark(NamedTuple):
    """Where learning stopped."""

    seed: int
    step: int
    episode: OpenEpisode


class Session:
    """One call's learning, which goes on from step number `step`."""

    def __init__(self, memory: Memory, rules: AgentRules, step: int, episode: OpenEpisode) -> None:
        self.memory, self.rules, self.step, self.episode = memory, rules, step, episode
        self.returns: list[Array] = []
        self._fresh: list[tuple[int, int, float, int]] = []

    def simulate(self, world: MdpSampler, n_steps: int, n_episodes: int, n_planned: int, limit: int) -> None:
        features, _ = self.memory.look_up_positions(np.arange(world.n_states), learns=True)
        last, block = self.step + n_steps, max(1, self._steps_per_call(features) // (1 + n_planned))
        episode = self.episode
        while self.step < last and n_episodes > 0:
            returns = np.empty(min(n_episodes, _MOST_RETURNS_PER_CALL))
            steps = self.step, min(last, self.step + block)
            self.step, n_returns, *fields = simulate(
                self.memory.cells(), features, self.rules, world, episode, steps, n_planned, limit, returns
            )
            episode, n_episodes = OpenEpisode._make(fields), n_episodes - n_returns
            self.returns.append(returns[:n_returns].copy())
            self._check()
        self.episode = episode

    def replay(self, states: Any, choices: Array, rewards: Array, ended: Array, *, pace: int = 1) -> None:
        """Learn from past steps, in order. `states` has that of each step, and then the next of each that went on."""
        if self.memory.states is not None:
            self.memory.set_open((states[: len(choices)], choices), True)
        features, places = self.memory.look_up_positions(states, learns=True)
        pairs, afters = places[: len(choices)] * self.rules.n_actions + choices, np.full(len(choices), -1)
        afters[~ended] = places[len(choices) :]
        block = self._steps_per_call(features)
        for first in range(0, len(pairs), block):
            part = slice(first, first + block)
            cells, step = self.memory.cells(), self.step + first * pace
            learn_steps(cells, features, self.rules, pairs[part], rewards[part], afters[part], step, pace)
            self._check()
        self.step += len(pairs) * pace

    def act_in(self, env: Any, n_steps: int, n_episodes: int, n_planned: int, limit: int) -> bool:
        """Returns whether any episode came to an end of its own."""
        last, has_ended = self.step + n_steps, False
        returns: list[float] = []
        while self.step < last and len(returns) < n_episodes:
            earned, ended, is_finished = self._play(env, last, self.step + limit, n_planned)
            returns += [earned] * is_finished
            has_ended |= ended
        self._check()
        self._remember()
        self.returns.append(np.array(returns))
        self.episode = OpenEpisode()
        return has_ended

    def _play(self, env: Any, last: int, cut_at: int, n_planned: int) -> tuple[float, bool, bool]:
        """One episode: its return, whether it ended, and whether it ended or was cut before step `last` stopped it."""
        memory, rules, earned = self.memory, self.rules, 0.0
        remembered = memory.states if n_planned else None
        # A seed for each episode lets a loaded agent meet the episodes that it would have met.
        observation, info = env.reset(seed=(rules.seed + self.step) % 2**32)
        features, state = self._look_up(observation, info)
        while True:
            action = choose_action(memory.cells(), features, rules, state, self.step)
            before = -1 if remembered is None else remembered.position(observation)
            observation, paid, ended, is_cut, info = env.step(memory.actions.values[action])
            if not abs(reward := float(paid)) <= LARGEST_REWARD:
                raise ValueError(f"The environment gave the reward {reward}. Rewards must be finite.")
            next_features, after = (features, -1) if ended else self._look_up(observation, info)
            pair = state * rules.n_actions + action
            learn_step(memory.cells(), features, rules, pair, reward, next_features, after, self.step)
            if ended and memory.states is not None and (end := memory.states.find(observation)) >= 0:
                memory.note_endings([end])
            if remembered is not None:
                self._fresh.append((before, action, reward, -1 if ended else remembered.position(observation)))
            features, state, earned, self.step = next_features, after, earned + reward, self.step + 1
            if self.step % _STEPS_BETWEEN_CHECKS == 0:
                self._check()
                self._rehearse(n_planned)
            if (is_finished := bool(ended or is_cut or self.step >= cut_at)) or self.step >= last:
                return earned, bool(ended), is_finished

    def _remember(self) -> None:
        if self._fresh:
            self.memory.recent, self._fresh = np.vstack([self.memory.recent, self._fresh])[-_MOST_RECENT:], []

    def _rehearse(self, n_planned: int) -> None:
        """Learn again from recent steps, which is far cheaper than taking new ones."""
        self._remember()
        if n_planned and not self.memory.masks_vary:  # A remembered step does not say what was open after it.
            random, recent = np.random.default_rng([self.rules.seed, self.step]), self.memory.recent
            rows = recent[random.integers(len(recent), size=n_planned * _STEPS_BETWEEN_CHECKS)]
            before, choices, after = rows[:, [0, 1, 3]].astype(np.int64).T
            self.replay(np.append(before, after[after >= 0]), choices, rows[:, 2].copy(), after < 0, pace=0)

    def _look_up(self, observation: Any, info: dict[str, Any]) -> tuple[Any, int]:
        mask = info.get("action_mask")
        return self.memory.look_up(observation, None if mask is None else checked_mask(mask, self.rules.n_actions))

    def _steps_per_call(self, features: Any) -> int:
        width = 1 if features is None else 1 + int(np.diff(features.indptr).max())
        return max(1, _READS_PER_CALL // (self.rules.n_actions * width))

    def _check(self) -> None:
        checkpoint()
        self.memory.check_bounded(1 / (1 - self.rules.discount))


def checked_mask(mask: Any, n_actions: int) -> Array:
    is_open = np.array(mask, bool)
    if is_open.shape != (n_actions,) or not np.count_nonzero(is_open):
        raise ValueError(f"An action_mask must have {n_actions} flags, and open an action until the episode ends.")
    return is_open
