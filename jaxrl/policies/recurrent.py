"""Policies with a memory."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core.spaces import batch_shape, split_mask
from jaxrl.core.types import Observation
from jaxrl.policies.neural import ActorPolicy, NeuralPolicy, QPolicy
from jaxrl.policies.storage import storable


class RecurrentInput(NamedTuple):
    """Observations with the memory from before each.

    They may also be whole sequences, flattened time first, with only the first step's memory.
    """

    obs: Observation
    memory: Array  # [..., size]. An actor's comes before its critic's.
    starts: Array  # Whether each observation is the first of its episode.


def _with_memory(policy: NeuralPolicy, memory: Any, obs: Observation) -> RecurrentInput:
    batch = batch_shape(policy.spec.observation_space, split_mask(obs)[0])
    memory = policy.blank_memory(*batch) if memory is None else memory
    return RecurrentInput(obs, memory, jnp.zeros(batch, bool))


@storable
class RecurrentPolicy(ActorPolicy):
    """An actor and a critic that each have a memory. Their observations are `RecurrentInput`."""

    def blank_memory(self, *batch: int) -> Array:
        return jnp.zeros((*batch, 2 * self.actor.hidden_sizes[-1]), jnp.float32)

    def with_memory(self, memory: Array | None, obs: Observation) -> RecurrentInput:
        return _with_memory(self, memory, obs)

    def observe(self, memory: Array | None, obs: Observation) -> tuple[Any, Array]:
        inputs = self.with_memory(memory, obs)
        (outputs, actors), (_, critics) = self._run("actor", inputs), self._run("critic", inputs)
        distribution = self.distribution_of(outputs, split_mask(obs)[1])
        return distribution, jnp.concatenate([actors, critics], -1)

    def outputs(self, name: str, obs: RecurrentInput) -> Array:
        return self._run(name, obs)[0]

    def distribution(self, obs: RecurrentInput) -> ops.ActorDistribution:
        return self.distribution_of(self.outputs("actor", obs), split_mask(obs.obs)[1])

    def distribution_and_value(self, obs: RecurrentInput) -> tuple[ops.ActorDistribution, Array]:
        return self.distribution(obs), self.scaled_value(obs)

    def _run(self, name: str, inputs: RecurrentInput) -> tuple[Array, Array]:
        own = jnp.split(inputs.memory, 2, -1)[name == "critic"]
        (params, part), hidden = self._part(name), (own, inputs.starts)
        seen = self.inputs(inputs.obs)
        outputs, memory = getattr(self, name).run_with_memory(params, seen, hidden=hidden)
        return outputs[part], memory


@storable
class RecurrentQPolicy(QPolicy):
    """Action values from a network with a memory. Its observations are `RecurrentInput`."""

    def blank_memory(self, *batch: int) -> Array:
        return jnp.zeros((*batch, self.network.hidden_sizes[-1]), jnp.float32)

    def with_memory(self, memory: Array | None, obs: Observation) -> RecurrentInput:
        return _with_memory(self, memory, obs)

    def observe(self, memory: Array | None, obs: Observation) -> tuple[ops.EpsilonGreedy, Array]:
        q_values, memory = self._run(self.with_memory(memory, obs))
        return ops.EpsilonGreedy(q_values, self.epsilon, self._mask(obs)), memory

    def scaled_q_values(self, obs: RecurrentInput) -> Array:
        return self._run(obs)[0]

    def distribution(self, obs: RecurrentInput) -> ops.EpsilonGreedy:
        return ops.EpsilonGreedy(self.scaled_q_values(obs), self.epsilon, self._mask(obs.obs))

    def _run(self, inputs: RecurrentInput) -> tuple[Array, Array]:
        seen, hidden = self.inputs(inputs.obs), (inputs.memory, inputs.starts)
        outputs, memory = self.network.run_with_memory(self.params, seen, hidden=hidden)
        return ops.mask_out(outputs, self._mask(inputs.obs)), memory
