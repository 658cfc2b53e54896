"""Twin delayed deep deterministic policy gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.off_policy import ReplayState
from jaxrl.algorithms.twin_critics import TwinCritics
from jaxrl.core.protocols import Clock
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec
from jaxrl.policies import TwinCriticPolicy


class TD3(TwinCritics):
    """Twin delayed DDPG (Fujimoto et al., 2018).

    A deterministic actor climbs Q(s, a). Three things stop it exploiting Q's errors: targets take
    the lower of two critics, they smooth over nearby actions, and the actor moves less often.

    >>> TD3().policy_delay
    2
    """

    metric_names = "value_loss", "mean_q"
    draws_in_update = 1

    exploration_noise: float = setting(0.1, "Its standard deviation, where the bounds are ±1.")
    target_noise: float = setting(0.2, "Likewise, for the next action in a target.")
    target_noise_clip: float = setting(0.5, "The most that this noise may be.")
    policy_delay: int = setting(2, "Critic steps for each step of the actor and the targets.", 1)

    def init(self, key: Array, spec: Spec) -> ReplayState:
        policy = self.new_policy(key, spec, jnp.float32(self.exploration_noise))
        return ReplayState(**self.state_fields(policy))

    def learn(
        self, state: ReplayState, replay: ops.Replay, noise: Any, number: Array, clock: Clock
    ) -> tuple[ReplayState, list[Array]]:
        bits, (normal,) = noise
        sample, discounts = self.recall(state, replay, replay.draw(bits))

        shift = jnp.clip(
            self.target_noise * normal, -self.target_noise_clip, self.target_noise_clip
        )
        next_action = jnp.clip(state.target.distribution(sample.next_obs).mode() + shift, -1, 1)
        next_q = state.target.scaled_q_values(sample.next_obs, next_action).min(0)
        state, fit = self.fit_critics(state, sample, next_q, discounts, clock)

        def improve(state: ReplayState) -> ReplayState:
            return self.trail(self.descend(state, self.actor_loss, sample.obs, clock)[0])

        return jax.lax.cond(number % self.policy_delay == 0, improve, lambda s: s, state), fit

    def actor_loss(self, policy: TwinCriticPolicy, obs: Any) -> tuple[Array, None]:
        return -policy.scaled_q_values(obs, policy.distribution(obs).mode(), critics=1).mean(), None
