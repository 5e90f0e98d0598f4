"""An MDP as a Gymnasium environment. Only `MDP.to_gymnasium` imports this, since it needs the extra."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from fastml.models.rl.name_index import NameIndex
from fastml.runtime.rng import sample_index


class MdpEnvironment(gymnasium.Env[Any, Any]):
    """Observations and actions are indices. `info["action_mask"]` flags the open actions.

    Gymnasium lets an agent take any action in the space, so a closed one keeps the state and has reward 0.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, mdp: Any, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', not {render_mode!r}.")
        self.mdp, self.render_mode = mdp, render_mode
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        arguments = {"mdp": mdp, "render_mode": render_mode}
        self.spec = EnvSpec("fastml/MDP-v0", f"{__name__}:{type(self).__name__}", kwargs=arguments)
        self._sampler, self._masks = mdp._sampler(), mdp.open_actions.view(np.int8)
        self._actions = NameIndex("action", mdp.n_actions)
        self._state: int | None = None
        self._n_steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        start = sample_index(self._sampler.start_cdf, 0, len(self._sampler.starts), self.np_random.random())
        self._state, self._n_steps = int(self._sampler.starts[start]), 0
        return self._state, {"action_mask": self._masks[self._state].copy()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action, sampler = self._actions.index_of(action), self._sampler
        reward, terminated = 0.0, not self._masks[self._state].any()
        if self._masks[self._state, action]:
            pair = self._state * self.mdp.n_actions + action
            first, last = sampler.outcome_indptr[pair : pair + 2].tolist()
            outcome = sample_index(sampler.cdf, first, last, self.np_random.random())
            reward, terminated = float(sampler.rewards[outcome]), bool(sampler.successors[outcome] == self.mdp.n_states)
            self._state = int(self.mdp._next_states[outcome])
        self._n_steps += 1
        truncated = self._n_steps >= (self.mdp.max_episode_steps or np.inf)
        return self._state, reward, terminated, bool(truncated), {"action_mask": self._masks[self._state].copy()}

    def render(self) -> Any:
        """The grid with @ for the agent, or else the state's name."""
        if self.render_mode is None or self._state is None:
            return None
        if (grid := self.mdp._grid) is None:
            return repr(self.mdp.states[self._state])
        return grid.render(self._state)
