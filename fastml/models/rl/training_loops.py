"""The training loops of Q-learning: in a simulated MDP, in a Gymnasium environment and over logged transitions."""

from typing import Any, NamedTuple

import numpy as np

from fastml.models.rl.q_function import QFunction
from fastml.models.rl.simulation import EpisodeState, MdpSampler, simulate
from fastml.models.rl.td_updates import AgentConfig, choose_action, q_learning_step, q_learning_steps
from fastml.models.rl.transition_table import MAX_REWARD
from fastml.runtime.arrays import Array
from fastml.runtime.threads import check_cancelled

UNLIMITED = 2**61
_READS_PER_CALL = 2**24  # Of a Q-value or a weight. It keeps kernel calls short enough for Ctrl-C.
_MAX_RETURNS_PER_CALL = 2**16
# Heuristics. Rarer replays spread the cost of Python, but delay learning. A larger buffer holds staler transitions.
_REPLAY_INTERVAL, _REPLAY_CAPACITY = 1024, 2**17


class AgentProgress(NamedTuple):
    """What `partial_fit` needs to resume exactly."""

    seed: int
    step: int
    episode: EpisodeState


class TrainingRun:
    """One call of `fit` or `partial_fit`, starting at step number `step`."""

    def __init__(self, q_function: QFunction, config: AgentConfig, step: int, episode: EpisodeState) -> None:
        self.q_function, self.config, self.step, self.episode = q_function, config, step, episode
        self.returns: list[Array] = []
        self._pending: list[tuple[int, int, float, int]] = []

    def simulate(self, sampler: MdpSampler, n_steps: int, n_episodes: int, n_planning: int, time_limit: int) -> None:
        features, _ = self.q_function.encode_batch(np.arange(sampler.n_states), training=True)
        last_step, block = self.step + n_steps, max(1, self._steps_per_call(features) // (1 + n_planning))
        episode = self.episode
        while self.step < last_step and n_episodes > 0:
            returns = np.empty(min(n_episodes, _MAX_RETURNS_PER_CALL))
            steps = self.step, min(last_step, self.step + block)
            arguments = self.q_function.params(), features, self.config, sampler, episode, steps
            self.step, n_returns, *fields = simulate(*arguments, n_planning, time_limit, returns)
            episode, n_episodes = EpisodeState._make(fields), n_episodes - n_returns
            self.returns.append(returns[:n_returns].copy())
            self._check()
        self.episode = episode

    def learn_batch(self, states: Any, actions: Array, rewards: Array, terminated: Array, increment: int = 1) -> None:
        """Update once per transition. `states` has each state, then the next state of each that did not terminate."""
        if self.q_function.states is not None:
            self.q_function.set_open((states[: len(actions)], actions), True)
        features, rows = self.q_function.encode_batch(states, training=True)
        pairs, next_states = rows[: len(actions)] * self.config.n_actions + actions, np.full(len(actions), -1)
        next_states[~terminated] = rows[len(actions) :]
        block = self._steps_per_call(features)
        for first in range(0, len(pairs), block):
            part, step = slice(first, first + block), self.step + first * increment
            batch = pairs[part], rewards[part], next_states[part]
            q_learning_steps(self.q_function.params(), features, self.config, batch, step, increment)
            self._check()
        self.step += len(pairs) * increment

    def run_episodes(self, env: Any, n_steps: int, n_episodes: int, n_planning: int, time_limit: int) -> bool:
        """Learn in a Gymnasium environment. Returns whether any episode terminated, as opposed to being truncated."""
        last_step, any_terminated = self.step + n_steps, False
        returns: list[float] = []
        while self.step < last_step and len(returns) < n_episodes:
            total_reward, terminated, is_done = self._run_episode(env, last_step, self.step + time_limit, n_planning)
            returns += [total_reward] * is_done
            any_terminated |= terminated
        self._check()
        self._flush_pending()
        self.returns.append(np.array(returns))
        self.episode = EpisodeState()
        return any_terminated

    def _run_episode(self, env: Any, last_step: int, truncate_at: int, n_planning: int) -> tuple[float, bool, bool]:
        """Returns the episode's return, whether it terminated, and whether it was done before `last_step`."""
        q_function, config, total_reward = self.q_function, self.config, 0.0
        states = q_function.states if n_planning else None
        # Seeding by step number gives a resumed agent the episodes of an uninterrupted one.
        observation, info = env.reset(seed=(config.seed + self.step) % 2**32)
        features, state = self._encode(observation, info)
        while True:
            action = choose_action(q_function.params(), features, config, state, self.step)
            state_index = -1 if states is None else states.index_of(observation)
            observation, raw_reward, terminated, truncated, info = env.step(q_function.actions.values[action])
            if not abs(reward := float(raw_reward)) <= MAX_REWARD:
                raise ValueError(f"The environment gave the reward {reward}. Rewards must be finite.")
            next_features, next_state = (features, -1) if terminated else self._encode(observation, info)
            pair = state * config.n_actions + action
            q_learning_step(q_function.params(), features, config, pair, reward, next_features, next_state, self.step)
            if terminated and q_function.states is not None and (end := q_function.states.find(observation)) >= 0:
                q_function.mark_terminal([end])
            if states is not None:
                self._pending.append((state_index, action, reward, -1 if terminated else states.index_of(observation)))
            features, state, total_reward, self.step = next_features, next_state, total_reward + reward, self.step + 1
            if self.step % _REPLAY_INTERVAL == 0:
                self._check()
                self._replay_sample(n_planning)
            if (is_done := bool(terminated or truncated or self.step >= truncate_at)) or self.step >= last_step:
                return total_reward, bool(terminated), is_done

    def _flush_pending(self) -> None:
        if self._pending:
            buffer = np.vstack([self.q_function.replay_buffer, self._pending])
            self.q_function.replay_buffer, self._pending = buffer[-_REPLAY_CAPACITY:], []

    def _replay_sample(self, n_planning: int) -> None:
        """Experience replay (Lin 1992), which is far cheaper than stepping the environment."""
        self._flush_pending()
        if n_planning and not self.q_function.masks_vary:  # The buffer does not store the next state's mask.
            rng, buffer = np.random.default_rng([self.config.seed, self.step]), self.q_function.replay_buffer
            rows = buffer[rng.integers(len(buffer), size=n_planning * _REPLAY_INTERVAL)]
            states, actions, next_states = rows[:, [0, 1, 3]].astype(np.int64).T
            states = np.append(states, next_states[next_states >= 0])
            self.learn_batch(states, actions, rows[:, 2].copy(), next_states < 0, increment=0)

    def _encode(self, observation: Any, info: dict[str, Any]) -> tuple[Any, int]:
        mask = info.get("action_mask")
        is_open = None if mask is None else check_action_mask(mask, self.config.n_actions)
        return self.q_function.encode(observation, is_open)

    def _steps_per_call(self, features: Any) -> int:
        width = 1 if features is None else 1 + int(np.diff(features.indptr).max())
        return max(1, _READS_PER_CALL // (self.config.n_actions * width))

    def _check(self) -> None:
        check_cancelled()
        self.q_function.check_divergence(1 / (1 - self.config.discount))


def check_action_mask(mask: Any, n_actions: int) -> Array:
    is_open = np.array(mask, bool)
    if is_open.shape != (n_actions,) or not np.count_nonzero(is_open):
        raise ValueError(f"An action_mask must have {n_actions} flags, and open an action until the episode ends.")
    return is_open
