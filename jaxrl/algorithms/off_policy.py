"""What DQN, SAC and TD3 share: replay, a warm-up, and a target copy of the weights."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepLearner, DeepState
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Mean, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Spec
from jaxrl.networks import Activation


class ReplayState(DeepState):
    target_params: Any  # Old weights, which hold the targets still.
    replay: Any

    @property
    def target(self) -> Any:
        return self.policy.replace(params=self.target_params)


class OffPolicy(DeepLearner):
    """A subclass defines `learn`, and returns the choices behind its actions as `act`'s extras."""

    metric_names: ClassVar[tuple[str, ...]]

    activation: Activation = "relu"
    buffer_size: int = setting(100_000, "Transitions that replay holds.", 1)
    batch_size: int = setting(64, "Transitions in each gradient step.", 1, 1 << 20)
    learning_starts: int = setting(1_000, "Environment steps before the first gradient step.")
    num_updates: int = setting(1, "Gradient steps in each iteration.", 1, 1 << 20)
    n_step: int = setting(1, "Rewards in each target before it bootstraps.", 1, 1000)

    def check(self) -> None:
        super().check()
        if self.buffer_size < self.rollout_size:
            raise JaxrlError(
                f"buffer_size={self.buffer_size} cannot hold one iteration. It must be at least "
                f"num_envs × num_steps = {self.rollout_size}."
            )

    def prepare(self, spec: Spec, total_steps: int) -> Self:
        """Replay needs no room for more than will ever be collected."""
        budget = total_steps - total_steps % self.rollout_size
        if 0 < budget < self.learning_starts:
            raise JaxrlError(
                f"{type(self).__name__} would never learn: learning_starts is "
                f"{self.learning_starts:,}, and total_steps allows {budget:,} steps in whole "
                "iterations. Lower the first, or raise the second."
            )
        return self.replace(buffer_size=min(self.buffer_size, max(total_steps, self.rollout_size)))

    def state_fields(self, policy: Any) -> dict[str, Any]:
        blank = Transition.blank(policy.spec)._replace(action=policy.blank_choice())
        replay = ops.Replay.create(blank, self.buffer_size)
        return super().state_fields(policy) | dict(target_params=policy.params, replay=replay)

    def adopt(self, state: Any, policy: Any) -> Any:
        return super().adopt(state, policy).replace(target_params=policy.params)

    def warmed_up(self, clock: Clock) -> Array:
        """Return whether replay holds `learning_starts` transitions after this iteration."""
        return clock.iteration >= max(self.learning_starts - 1, 0) // self.rollout_size

    def update(self, state: Any, batch: Transition, noise: Any, clock: Clock) -> tuple[Any, Any]:
        stored = batch._replace(action=batch.extras, extras=None)
        replay = state.replay.add(trees.flatten_batch(stored))
        state = self.track_observations(self.track_rewards(state, batch), batch)

        def learn(i: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            number = clock.iteration * self.num_updates + i.astype(jnp.uint32)
            state, metrics = self.learn(carry[0], replay, trees.take(noise, i), number, clock)
            return state, carry[1] + jnp.stack(metrics)

        # Replay stays outside the loop's carry, as the loop only reads it.
        count = jnp.where(self.warmed_up(clock), self.num_updates, 0)
        start = state.replace(replay=None), jnp.zeros(len(self.metric_names), jnp.float32)
        state, totals = jax.lax.fori_loop(0, count, learn, start)
        means = {name: Mean(totals[i], count) for i, name in enumerate(self.metric_names)}
        return state.replace(replay=replay), means

    def learn(
        self, state: Any, replay: ops.Replay, noise: Any, number: Array, clock: Clock
    ) -> tuple[Any, list[Array]]:
        """Return the state after the gradient step with this number, and `metric_names`' values."""
        raise NotImplementedError

    def replay_noise(self, key: Array, iterations: int) -> Array:
        return jax.random.bits(key, (iterations, self.num_updates, self.batch_size), jnp.uint32)

    def recall(self, state: ReplayState, replay: ops.Replay, slots: Array) -> tuple[Any, Any]:
        """Return transitions of up to `n_step` scaled rewards, and the discounts that follow."""
        sample, discounts = replay.get_n_step(
            slots, n=self.n_step, stride=self.num_envs, gamma=self.gamma
        )
        return sample._replace(reward=sample.reward / state.policy.reward_scale), discounts
