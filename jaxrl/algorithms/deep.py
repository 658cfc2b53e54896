"""What the methods with networks share: their fields, optimiser and normalisation."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.base import Learner
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Box, Spec
from jaxrl.networks import Activation, Network
from jaxrl.ops import Moments, RewardScale


class DeepState(struct.PyTreeNode):
    policy: Any
    optimizer_state: optax.OptState
    rewards: RewardScale | None


State = TypeVar("State", bound=DeepState)


class DeepLearner(Learner):
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Width of each hidden layer.", 1, 1 << 16)
    activation: Activation = setting("tanh", "Nonlinearity of the hidden layers.")
    max_grad_norm: float = setting(0.5, "Longer gradients are cut to this norm.", 1e-9, math.inf)
    normalize_observations: bool = setting(True, "Standardise observations that are arrays.")
    normalize_rewards: bool = setting(True, "Divide rewards by the typical size of a return.")

    def policy(self, state: DeepState) -> Any:
        return state.policy

    def adopt(self, state: State, policy: Any) -> State:
        learned = {
            name: getattr(policy, name)
            for name in ("params", "observation_moments", "reward_scale")
        }
        rewards = state.rewards
        if rewards is not None:
            # The values are in the old units, so those count as 100,000 steps of evidence.
            moments = Moments(jnp.float32(0), policy.reward_scale**2, jnp.float32(100_000))
            rewards = rewards.replace(moments=moments)
        return state.replace(policy=state.policy.replace(**learned), rewards=rewards)

    def build_network(self, spec: Spec, outputs: int, **options: Any) -> Network:
        space = spec.observation_space
        return Network(space, self.hidden_sizes, self.activation, outputs, **options)

    def policy_fields(self, spec: Spec, params: Any) -> dict[str, Any]:
        """Return the fields that every new `NeuralPolicy` needs."""
        space = spec.observation_space
        moments = None
        if self.normalize_observations and isinstance(space, Box):
            # All pixels of a channel share their statistics, as they share a convolution.
            moments = Moments.create(space.shape[2:] if space.is_image else space.shape)
        return dict(
            spec=spec, params=params, observation_moments=moments, reward_scale=jnp.float32(1)
        )

    def state_fields(self, policy: Any) -> dict[str, Any]:
        """Return the fields that every new `DeepState` needs."""
        rewards = RewardScale.create(self.num_envs) if self.normalize_rewards else None
        optimizer_state = self._optimizer().init(policy.params)
        return dict(policy=policy, optimizer_state=optimizer_state, rewards=rewards)

    def track_observations(self, state: State, batch: Transition) -> State:
        """Return the state with a rollout's observations counted into the normaliser."""
        if state.policy.observation_moments is None:
            return state
        moments = state.policy.observation_moments.update(batch.state)
        return state.replace(policy=state.policy.replace(observation_moments=moments))

    def track_rewards(self, state: State, batch: Transition) -> State:
        """Return the state with a rollout's rewards counted into `policy.reward_scale`."""
        if state.rewards is None:
            return state
        rewards = state.rewards.update(batch.reward, batch.ended, gamma=self.gamma)
        policy = state.policy.replace(reward_scale=rewards.scale)
        return state.replace(policy=policy, rewards=rewards)

    def descend(
        self, state: State, loss: Callable[..., Any], data: Any, clock: Clock
    ) -> tuple[State, Any]:
        """Return the state one Adam step down `loss(policy, data)`, and the loss's metrics."""
        policy = state.policy
        grads, metrics = jax.grad(lambda p: loss(policy.replace(params=p), data), has_aux=True)(
            policy.params
        )
        steps, optimizer_state = self._optimizer().update(grads, state.optimizer_state)
        params = optax.apply_updates(policy.params, optax.tree.scale(-self.step_size(clock), steps))
        return state.replace(
            policy=policy.replace(params=params), optimizer_state=optimizer_state
        ), metrics

    def _optimizer(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.max_grad_norm)
        return optax.chain(clip, optax.scale_by_adam(eps=1e-5))
