"""Policies whose knowledge is in networks."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, MultiDiscrete, Space, map_parts, split_mask
from jaxrl.core.types import Observation, Params, PyTree
from jaxrl.networks import Network, SharedNetwork
from jaxrl.policies.policy import Policy
from jaxrl.policies.storage import storable


class NeuralPolicy(Policy):
    """Weights, with the normalisation that they were trained under."""

    params: Params
    observation_moments: PyTree  # `Moments` for each array of an observation, or None.
    reward_scale: Array  # Networks estimate values in units of this.

    @property
    def is_stacked(self) -> bool:
        return jnp.ndim(self.reward_scale) > 0

    def inputs(self, obs: Observation) -> Observation:
        """Return observations as the networks see them."""
        obs, _ = split_mask(obs)
        if self.observation_moments is None:
            return obs
        return map_parts(
            lambda _, x, moments: x if moments is None else moments.normalize(x),
            self.spec.observation_space,
            obs,
            self.observation_moments,
        )


@storable
class ActorPolicy(NeuralPolicy):
    """An actor, softmax or Gaussian, beside a critic. They share a `SharedNetwork`, or nothing."""

    actor: Network = struct.field(pytree_node=False)
    critic: Network | None = struct.field(pytree_node=False)

    def outputs(self, name: str, obs: Observation) -> Array:
        """Return what the actor's or the critic's network gives."""
        params, own = self._part(name)
        return getattr(self, name).run(params, self.inputs(obs))[own]

    def _part(self, name: str) -> tuple[Params, PyTree]:
        """Return the actor's or the critic's weights, and the index of its part of the outputs."""
        if isinstance(self.actor, SharedNetwork):
            return self.params["actor"], np.s_[..., :-1] if name == "actor" else np.s_[..., -1:]
        return self.params[name], ...

    def distribution(self, obs: Observation) -> ops.ActorDistribution:
        return self.distribution_of(self.outputs("actor", obs), split_mask(obs)[1])

    def distribution_of(self, outputs: Array, mask: Array | None) -> ops.ActorDistribution:
        space = self.sample_space
        if isinstance(space, Box):
            return ops.Gaussian(outputs, jnp.broadcast_to(self.params["log_std"], outputs.shape))
        if isinstance(space, MultiDiscrete):
            logits = outputs.reshape(*outputs.shape[:-1], *space.mask_shape)
            allowed = jnp.asarray(space.options) if mask is None else mask & space.options
            return ops.MultiCategorical(ops.mask_out(logits, allowed))
        return ops.Categorical(ops.mask_out(outputs, mask))

    def scaled_value(self, obs: Observation) -> Array:
        """Return the critic's output, in units of `reward_scale`."""
        if self.critic is None:
            raise JaxrlError("This policy was trained without a critic, so it has no values.")
        return self.outputs("critic", obs)[..., 0]

    def distribution_and_value(self, obs: Observation) -> tuple[ops.ActorDistribution, Array]:
        """Return `distribution` and `scaled_value`, with one pass through a shared torso."""
        if not isinstance(self.actor, SharedNetwork):
            return self.distribution(obs), self.scaled_value(obs)
        outputs = self.actor.run(self.params["actor"], self.inputs(obs))
        return self.distribution_of(outputs[..., :-1], split_mask(obs)[1]), outputs[..., -1]

    def state_value(self, obs: Observation) -> Array:
        return self.reward_scale * self.scaled_value(obs)


@storable
class QPolicy(NeuralPolicy):
    """Greedy in a network's action values or, given a key, ε-greedy."""

    epsilon: Array
    network: Network = struct.field(pytree_node=False)

    @property
    def sample_space(self) -> Space:
        return self.spec.sample_space(jointly=True)

    def scaled_q_values(self, obs: Observation) -> Array:
        """Return the network's outputs, [..., actions], in units of `reward_scale`."""
        outputs = self.network.run(self.params, self.inputs(obs))
        return ops.mask_out(outputs, self._mask(obs))

    def distribution(self, obs: Observation) -> ops.EpsilonGreedy:
        return ops.EpsilonGreedy(self.scaled_q_values(obs), self.epsilon, self._mask(obs))

    def state_value(self, obs: Observation) -> Array:
        return self.reward_scale * self.scaled_q_values(obs).max(-1)

    def _mask(self, obs: Observation) -> Array | None:
        space, (_, mask) = self.spec.action_space, split_mask(obs)
        if isinstance(space, MultiDiscrete) and mask is not None:
            return space.joint_mask(mask)
        return mask


@storable
class TwinCriticPolicy(NeuralPolicy):
    """A bounded continuous actor, with two estimates of Q(s, a).

    With a `noise_std` the actor is deterministic, and that much noise is added when sampling.
    Without one, the actor gives its own standard deviation.
    """

    noise_std: Array | None
    actor: Network = struct.field(pytree_node=False)
    critic: Network = struct.field(pytree_node=False)

    def distribution(self, obs: Observation) -> ops.Distribution:
        if self.noise_std is None:
            return self.squashed_gaussian(obs)
        outputs = self.actor.run(self.params["actor"], self.inputs(obs))
        return ops.ClippedGaussian(jnp.tanh(outputs), self.noise_std)

    def squashed_gaussian(self, obs: Observation) -> ops.SquashedGaussian:
        mean, raw_std = jnp.split(self.actor.run(self.params["actor"], self.inputs(obs)), 2, -1)
        # The log standard deviation stays between −5 and 2, and starts near 0.
        return ops.SquashedGaussian(mean, 3.5 * jnp.tanh(raw_std + 0.45) - 1.5)

    def scaled_q_values(self, obs: Observation, action: Array, critics: int = 2) -> Array:
        """Return the first critics' values, [critics, ...], for actions in [-1, 1]."""
        inputs, twins = self.inputs(obs), self.params["critics"][:critics]
        return jnp.stack([self.critic.run(twin, inputs, action) for twin in twins])[..., 0]

    def state_value(self, obs: Observation) -> Array:
        return self.reward_scale * self.scaled_q_values(obs, self.distribution(obs).mode()).min(0)


@storable
class QuantileCriticPolicy(TwinCriticPolicy):
    """TQC's: a bounded continuous actor, with critics that each give quantiles of the return."""

    def scaled_quantiles(self, obs: Observation, action: Array) -> Array:
        """Return [critics, ..., quantiles], for actions in [-1, 1]."""
        inputs, critics = self.inputs(obs), self.params["critics"]
        return jnp.stack([self.critic.run(params, inputs, action) for params in critics])

    def scaled_q_values(self, obs: Observation, action: Array, critics: int | None = None) -> Array:
        return self.scaled_quantiles(obs, action)[:critics].mean(-1)

    def state_value(self, obs: Observation) -> Array:
        return self.reward_scale * self.scaled_q_values(obs, self.distribution(obs).mode()).mean(0)
