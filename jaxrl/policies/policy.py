"""The interface of a trained agent."""

import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, Discrete, Masked, Space, Spec, split_mask
from jaxrl.core.tracing import usual_rules
from jaxrl.policies import storage


def action_noise(key: Array, space: Space, batch_shape: tuple[int, ...]) -> Array:
    """Return the noise that sampling a batch of actions takes."""
    if isinstance(space, Discrete):
        return jax.random.uniform(key, batch_shape, jnp.float32)
    return jax.random.normal(key, (*batch_shape, math.prod(space.shape)), jnp.float32)


class Policy(struct.PyTreeNode):
    """One trained agent, as a pytree. Observations may have any leading batch axes.

    A subclass defines `distribution` and `state_value`.
    """

    spec: Spec

    @property
    def greedy_by_default(self) -> bool:
        """Whether it is the greedy actions that this policy should be judged by."""
        return True

    @property
    def is_stacked(self) -> bool:
        """Whether the arrays hold many agents."""
        return False

    def check_single(self) -> None:
        if self.is_stacked:
            raise JaxrlError(
                "These are many agents. Take one, as in result.policy(0), or use jax.vmap."
            )

    def distribution(self, obs: Any) -> Any:
        """Return the distribution over actions. Continuous ones are in units of [-1, 1]."""
        raise NotImplementedError

    def state_value(self, obs: Any) -> Array:
        """Return what `value` does, for observations that need no checking."""
        raise NotImplementedError

    def act(self, obs: Any, key: Array | None = None) -> Array:
        """Return the greedy action or, given a key, a sampled one, in the environment's units."""
        if key is not None:
            values.key(key)
        return _act(self, self._checked(obs), key)

    def step(self, memory: Any, obs: Any, key: Array | None = None) -> tuple[Array, Any]:
        """Return an action and the next memory. A policy that has no memory passes on None."""
        return self.act(obs, key), memory

    def value(self, obs: Any) -> Array:
        """Return the estimated discounted return from `obs`, in the environment's units."""
        return _value(self, self._checked(obs))

    @usual_rules()
    def probabilities(self, obs: Any) -> Array:
        """Return the chance of each discrete action when sampling, as [..., actions]."""
        if not isinstance(self.spec.action_space, Discrete):
            raise JaxrlError("This policy's actions are continuous, so they have no probabilities.")
        return self.distribution(self._checked(obs)).probabilities

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as one file, which `load_policy` reads."""
        storage.write(path, self)

    def to_action(self, sample: Array) -> Array:
        """Return a sample of `distribution` as the environment takes it."""
        space = self.spec.action_space
        if isinstance(space, Box):
            return space.from_unit(sample.reshape((*sample.shape[:-1], *space.shape)))
        return sample

    def _checked(self, obs: Any) -> Any:
        space, (obs, mask) = self.spec.observation_space, split_mask(obs)
        if self.spec.masked and mask is None:
            raise JaxrlError("This task masks actions. Pass jaxrl.Masked(obs, allowed_actions).")
        self.check_single()
        try:
            obs = obs if isinstance(obs, jax.Array) else np.asarray(obs)
        except (ValueError, jax.errors.TracerArrayConversionError):
            raise JaxrlError(f"An observation is one array, not {obs!r}.") from None
        if obs.shape[obs.ndim - len(space.shape) :] != space.shape:
            raise JaxrlError(
                f"This policy takes observations of shape {space.shape}, after any batch axes, "
                f"not {obs.shape}."
            )
        if isinstance(space, Discrete) and not isinstance(obs, jax.core.Tracer):
            states = np.asarray(obs)
            if states.dtype.kind not in "iu" or ((states < 0) | (states >= space.n)).any():
                raise JaxrlError(f"This policy takes integers from 0 to {space.n - 1}, not {obs}.")
        if space.dtype == "uint8" and jnp.issubdtype(obs.dtype, jnp.number):
            obs = obs.astype(space.dtype)  # Networks know pixels by their dtype.
        return obs if mask is None else Masked(obs, jnp.asarray(mask, bool))


@jax.jit
@usual_rules()
def _act(policy: Policy, obs: Any, key: Array | None) -> Array:
    distribution = policy.distribution(obs)
    if key is None:
        return policy.to_action(distribution.mode())
    spec, (obs, _) = policy.spec, split_mask(obs)
    batch_shape = obs.shape[: obs.ndim - len(spec.observation_space.shape)]
    return policy.to_action(distribution.sample(action_noise(key, spec.action_space, batch_shape)))


@jax.jit
@usual_rules()
def _value(policy: Policy, obs: Any) -> Array:
    return policy.state_value(obs)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Return the policy that `Policy.save` wrote. Loading runs no code from the file."""
    policy = storage.read(path)
    if not isinstance(policy, Policy):
        raise JaxrlError(f"{path} is not one policy. For a run, use jaxrl.load(folder).policy(i).")
    return jax.device_put(policy)
