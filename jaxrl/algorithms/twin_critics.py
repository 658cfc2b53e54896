"""What SAC and TD3 share: a bounded actor, two critics, and targets that trail them."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.off_policy import OffPolicy, ReplayState
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Box, Spec, split_mask
from jaxrl.policies import TwinCriticPolicy, action_noise


class TwinCritics(OffPolicy):
    draws_in_update: ClassVar[int]  # Batches of actions that a gradient step samples.
    separate_parts = ("critics",)

    batch_size: int = 128
    max_grad_norm: float = 10.0
    target_rate: float = setting(0.005, "How far targets move to the weights at each step.", 0, 1)
    noise_correlation: float = setting(0.0, "Of exploration noise, from step to step.", 0, 1)

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        space, name = spec.action_space, type(self).__name__
        if not isinstance(space, Box):
            raise JaxrlError(
                f"{name} needs continuous actions, but this environment's are {space}. Use DQN, "
                "PQN or a policy gradient such as PPO."
            )
        if not isinstance(bounded := space.bounded.all(), jax.core.Tracer) and not bounded:
            raise JaxrlError(f"{name} needs finite bounds on every action. PPO does not.")
        return super().prepare(spec, total_steps)

    def new_policy(self, key: Array, spec: Spec, noise_std: Any, **more: Array) -> TwinCriticPolicy:
        """Without a `noise_std`, the actor gives a spread beside each mean."""
        actor_key, *critic_keys = jax.random.split(key, 3)
        size, (obs, _) = math.prod(spec.action_space.shape), split_mask(spec.blank_observation())
        actor = self.build_network(spec, size * (2 if noise_std is None else 1), output_gain=0.01)
        critic = self.build_network(spec, 1)
        critics = [critic.first_params(key, obs, jnp.zeros(size, "float32")) for key in critic_keys]
        params = {"actor": actor.first_params(actor_key, obs), "critics": critics, **more}
        fields = self.policy_fields(spec, params)
        return TwinCriticPolicy(noise_std=noise_std, actor=actor, critic=critic, **fields)

    def noise(self, key: Array, spec: Spec, iterations: int) -> tuple[Array, Any]:
        action_key, replay_key, update_key = jax.random.split(key, 3)
        space, acting = spec.action_space, (iterations, self.num_steps, self.num_envs)
        updating = iterations, self.num_updates, self.draws_in_update, self.batch_size
        return action_noise(action_key, space, acting), (
            self.replay_noise(replay_key, iterations),
            action_noise(update_key, space, updating),
        )

    def first_memory(self, state: ReplayState) -> Array:
        """The memory is the last step's exploration noise."""
        return state.policy.blank_choice(self.num_envs)

    def act(
        self, state: ReplayState, memory: Array, obs: Any, noise: Array, clock: Clock
    ) -> tuple[Array, Array, Array]:
        kept = jnp.where(memory == 0, 0, self.noise_correlation)  # An episode starts afresh.
        noise = kept * memory + jnp.sqrt(1 - kept**2) * noise
        # Until learning starts actions are uniform, which erf makes of a normal.
        uniform = jax.lax.erf(noise / math.sqrt(2))
        chosen = state.policy.distribution(obs).sample(noise)
        choice = jnp.where(self.warmed_up(clock), chosen, uniform)
        return state.policy.to_action(choice), noise, choice

    def fit_critics(
        self,
        state: ReplayState,
        sample: Transition,
        next_values: Array,
        discounts: Any,
        clock: Clock,
    ) -> tuple[ReplayState, list[Array]]:
        """Return the state after a step of both critics, with their loss and their mean value."""
        targets = ops.td_targets(sample.reward, next_values, sample.terminated, gamma=discounts)

        def loss(policy: TwinCriticPolicy, _: None) -> tuple[Array, list[Array]]:
            q_values = policy.scaled_q_values(sample.obs, sample.action)
            loss = ops.value_loss(q_values, jnp.stack([targets, targets]))
            return loss, [loss, q_values.mean() * policy.reward_scale]

        return self.descend(state, loss, None, clock, part="critics")

    def trail(self, state: ReplayState) -> ReplayState:
        """Return the state with the target weights moved a little towards the present ones."""
        moved = optax.incremental_update(state.policy.params, state.target_params, self.target_rate)
        return state.replace(target_params=moved)
