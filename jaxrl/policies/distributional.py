"""Policies that know the distribution of each action's return, and are greedy in its mean."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl import ops
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import Observation
from jaxrl.policies.neural import QPolicy
from jaxrl.policies.storage import storable


class DistributionalPolicy(QPolicy):
    """A subclass defines `scaled_q_values` and `return_quantiles`."""

    def quantiles(self, obs: Observation, levels: ArrayLike | list[float]) -> Array:
        """Return quantiles of each action's discounted return, as [..., actions, levels].

        They are in the environment's units, and NaN for an action that a mask forbids. `levels`
        are from 0 to 1: at 0.5 is the median.
        """
        given = levels if isinstance(levels, jax.Array) else np.asarray(levels)
        if given.ndim > 1 or given.size == 0 or given.dtype.kind not in "iuf":
            raise JaxrlError(f"levels must be a list of numbers from 0 to 1, not {levels!r}.")
        checked = jnp.asarray(values.real("levels", given, 0, 1), jnp.float32)
        return _quantiles(self, self._checked(None, obs)[1], checked.reshape(-1))

    def return_quantiles(self, obs: Observation, levels: Array) -> Array:
        """Return what `quantiles` does, for arguments that need no checking, and with no mask."""
        raise NotImplementedError

    def _by_action(self, obs: Observation) -> Array:
        outputs = self.network.run(self.params, self.inputs(obs))
        atoms = self.network.atoms
        return outputs.reshape(*outputs.shape[:-1], self.network.outputs // atoms, atoms)


@jax.jit
@usual_rules()
def _quantiles(policy: DistributionalPolicy, obs: Observation, levels: Array) -> Array:
    found, mask = policy.return_quantiles(obs, levels), policy._mask(obs)
    return found if mask is None else jnp.where(mask[..., None], found, jnp.nan)


@storable
class CategoricalPolicy(DistributionalPolicy):
    """C51's: a probability for each of some evenly spaced returns, which are called atoms."""

    low: Array  # The first atom and the last, in the environment's units.
    high: Array

    @property
    def support(self) -> Array:
        """The atoms."""
        steps = np.linspace(0, 1, self.network.atoms, dtype=np.float32)
        return self.low + (self.high - self.low) * steps

    def logits(self, obs: Observation) -> Array:
        """Return unnormalised log-probabilities, as [..., actions, atoms]."""
        return self._by_action(obs)

    def scaled_q_values(self, obs: Observation) -> Array:
        means = (jax.nn.softmax(self.logits(obs)) * self.support).sum(-1)
        return ops.mask_out(means / self.reward_scale, self._mask(obs))

    def return_quantiles(self, obs: Observation, levels: Array) -> Array:
        below = jax.nn.softmax(self.logits(obs)).cumsum(-1)[..., None, :-1] < levels[:, None]
        return self.support[below.sum(-1)]


@storable
class QuantilePolicy(DistributionalPolicy):
    """QR-DQN's: some equally likely returns, which are the quantiles at evenly spaced levels."""

    def scaled_quantiles(self, obs: Observation) -> Array:
        """Return the network's outputs, [..., actions, quantiles], in units of `reward_scale`."""
        return self._by_action(obs)

    def scaled_q_values(self, obs: Observation) -> Array:
        return ops.mask_out(self.scaled_quantiles(obs).mean(-1), self._mask(obs))

    def return_quantiles(self, obs: Observation, levels: Array) -> Array:
        count = self.network.atoms
        places = jnp.minimum(levels * count, count - 1).astype(jnp.int32)
        return self.reward_scale * self.scaled_quantiles(obs).sort(-1)[..., places]


@storable
class ImplicitQuantilePolicy(DistributionalPolicy):
    """IQN's: a network that takes a level beside the observation, and gives that quantile."""

    num_levels: int = struct.field(pytree_node=False)  # Evenly spaced. Q is the mean over them.

    def scaled_quantiles(self, obs: Observation, levels: Array) -> Array:
        """Return the network's outputs, [..., levels, actions], in units of `reward_scale`.

        `levels` is [levels], or has the observations' batch axes before that.
        """
        return self.network.run(self.params, self.inputs(obs), levels)

    def scaled_q_values(self, obs: Observation) -> Array:
        quantiles = self.scaled_quantiles(obs, ops.quantile_levels(self.num_levels))
        return ops.mask_out(quantiles.mean(-2), self._mask(obs))

    def return_quantiles(self, obs: Observation, levels: Array) -> Array:
        return self.reward_scale * self.scaled_quantiles(obs, levels).swapaxes(-1, -2)
