"""The interface of a trained agent."""

import math

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.files import local_path
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space, Spec, batch_shape, split_mask
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import FilePath, Memory, Observation, PyTree
from jaxrl.networks import Network
from jaxrl.policies import observations, storage


def action_noise(key: Array, space: Space, batch_shape: tuple[int, ...]) -> Array:
    """Return the noise that sampling a batch of actions takes."""
    if isinstance(space, Box):
        return jax.random.normal(key, (*batch_shape, math.prod(space.shape)), jnp.float32)
    return jax.random.uniform(key, (*batch_shape, *space.shape), jnp.float32)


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

    @property
    def sample_space(self) -> Space:
        """What `distribution` is over."""
        return self.spec.sample_space()

    def check_single(self) -> None:
        if self.is_stacked:
            raise JaxrlError(
                "These are many agents. Take one, as in result.policy(0), or use jax.vmap."
            )

    def distribution(self, obs: Observation) -> PyTree:
        """Return the distribution over actions. Continuous ones are in units of [-1, 1]."""
        raise NotImplementedError

    def state_value(self, obs: Observation) -> Array:
        """Return what `value` does, for observations that need no checking."""
        raise NotImplementedError

    def zero_sample(self, *batch: int) -> Array:
        """Return zeros shaped like samples of `distribution`. Continuous ones are flat."""
        space = self.sample_space
        shape = (math.prod(space.shape),) if isinstance(space, Box) else space.shape
        return jnp.zeros((*batch, *shape), space.dtype)

    def blank_memory(self, *batch: int) -> Array | None:
        """Return the memory that an episode starts with, or None if the policy has none."""
        return None

    def with_memory(self, memory: Memory, obs: Observation) -> Observation:
        """Return what `distribution` and `state_value` take."""
        return obs

    def observe(self, memory: Memory, obs: Observation) -> tuple[PyTree, Memory]:
        """Return the distribution over actions, and the next memory."""
        return self.distribution(obs), memory

    def act(self, obs: Observation, key: Array | None = None) -> Array:
        """Return the greedy action or, given a key, a sampled one, in the environment's units."""
        action, memory = self._stepped(None, obs, key)
        if memory is not None:
            raise JaxrlError(
                "This policy has a memory. Use action, memory = policy.step(memory, obs), with "
                "memory=None at the start of each episode."
            )
        return action

    def step(
        self, memory: Memory, obs: Observation, key: Array | None = None
    ) -> tuple[Array, Memory]:
        """Return an action and the next memory. `memory` is None at the start of an episode."""
        if type(self).observe is Policy.observe:
            return self.act(obs, key), memory  # A user's subclass may have its own `act`.
        return self._stepped(memory, obs, key)

    def value(self, obs: Observation, memory: Memory = None) -> Array:
        """Return the estimated discounted return from `obs`, in the environment's units."""
        return _value(self, *self._checked(memory, obs))

    @usual_rules()
    def probabilities(self, obs: Observation, memory: Memory = None) -> Array:
        """Return the chance of each discrete action when sampling, as [..., actions]."""
        if isinstance(self.spec.action_space, Box):
            raise JaxrlError("This policy's actions are continuous, so they have no probabilities.")
        return self.observe(*self._checked(memory, obs))[0].probabilities

    def save(self, path: FilePath) -> None:
        """Write the policy as one file, which `load_policy` reads."""
        storage.write(path, self)

    def export(self, path: FilePath) -> None:
        """Write the greedy policy as an ONNX model, which runs without JAX."""
        from jaxrl.policies.export import write

        write(self, path)

    def to_action(self, sample: Array) -> Array:
        """Return a sample of `distribution` as the environment takes it."""
        space = self.spec.action_space
        if isinstance(space, Box):
            return space.from_unit(sample.reshape((*sample.shape[:-1], *space.shape)))
        if isinstance(space, MultiDiscrete) and isinstance(self.sample_space, Discrete):
            return space.from_index(sample)
        return sample

    def _stepped(self, memory: Memory, obs: Observation, key: Array | None) -> tuple[Array, Memory]:
        if key is not None:
            values.key(key)
        return _step(self, *self._checked(memory, obs), key)

    def _checked(self, memory: Memory, obs: Observation) -> tuple[Memory, Observation]:
        self.check_single()
        obs, batch = observations.checked(self.spec, obs)
        if memory is not None:
            blank = jax.eval_shape(lambda: self.blank_memory(*batch))
            if blank is not None and np.shape(memory) != blank.shape:
                raise JaxrlError(
                    f"memory must have the shape {blank.shape}, not {np.shape(memory)}."
                )
        return memory, obs


@jax.jit
@usual_rules()
def _step(
    policy: Policy, memory: Memory, obs: Observation, key: Array | None
) -> tuple[Array, Memory]:
    distribution, memory = policy.observe(memory, obs)
    if key is None:
        return policy.to_action(distribution.mode()), memory
    batch = batch_shape(policy.spec.observation_space, split_mask(obs)[0])
    noise = action_noise(key, policy.sample_space, batch)
    return policy.to_action(distribution.sample(noise)), memory


@jax.jit
@usual_rules()
def _value(policy: Policy, memory: Memory, obs: Observation) -> Array:
    return policy.state_value(policy.with_memory(memory, obs))


def load_policy(path: FilePath, network: object = None) -> Policy:
    """Return the policy that `Policy.save` wrote. Loading runs no code from the file.

    A policy that was trained with your own `network` needs it again.
    """
    policy = None if local_path(path).is_dir() else storage.read(path, network)
    if not isinstance(policy, Policy) or policy.is_stacked:
        raise JaxrlError(
            f"{path} is not one policy. To take one from a run, use jaxrl.load(DIR).policy(N), or "
            "`jaxrl export DIR --agent N --out FILE.safetensors`."
        )
    return usable(policy)


class MissingPolicy(Policy):
    """Stands for policies of a user's class, until that is imported and they are loaded again."""

    reason: str = struct.field(pytree_node=False)


def present(policy: Policy) -> Policy:
    if isinstance(policy, MissingPolicy):
        raise JaxrlError(policy.reason)
    return policy


def usable(policy: Policy) -> Policy:
    """Return one stored agent on the device, or raise if a user's network is absent or wrong."""
    torsos = [part.torso for part in vars(present(policy)).values() if isinstance(part, Network)]
    if any(torso is not None for torso in torsos):
        try:
            jax.eval_shape(_step, policy, None, policy.spec.blank_observation(), None)
        except flax.errors.FlaxError as error:
            reason = str(error).partition(" (http")[0]
            raise JaxrlError(f"That network does not fit the stored weights. {reason}") from error
    return jax.device_put(policy)
