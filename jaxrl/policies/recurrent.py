"""A policy with a memory."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.core.spaces import batch_shape, split_mask
from jaxrl.core.types import Observation
from jaxrl.policies.neural import ActorPolicy
from jaxrl.policies.storage import storable


class RecurrentInput(NamedTuple):
    """Observations with the memory from before each.

    They may also be whole sequences, flattened time first, with only the first step's memory.
    """

    obs: Observation
    memory: Array  # [..., the actor's and then the critic's]
    starts: Array  # Whether each observation is the first of its episode.


@storable
class RecurrentPolicy(ActorPolicy):
    """An actor and a critic that each have a memory. Their observations are `RecurrentInput`."""

    def blank_memory(self, *batch: int) -> Array:
        return jnp.zeros((*batch, 2 * self.actor.hidden_sizes[-1]), jnp.float32)

    def with_memory(self, memory: Array | None, obs: Observation) -> RecurrentInput:
        batch = batch_shape(self.spec.observation_space, split_mask(obs)[0])
        memory = self.blank_memory(*batch) if memory is None else memory
        return RecurrentInput(obs, memory, jnp.zeros(batch, bool))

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
        outputs, memory = getattr(self, name).apply({"params": params}, seen, hidden=hidden)
        return outputs[part], memory
