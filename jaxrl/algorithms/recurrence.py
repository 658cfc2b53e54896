"""What learning with a memory changes: samples carry it, and minibatches are whole sequences."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.epochs import WithEpochs
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Transition
from jaxrl.core.settings import setting
from jaxrl.policies import Recalled


class MaybeRecurrent(WithEpochs):
    recurrent: bool = setting(False, "Add a GRU, as wide as the last hidden layer.")

    def check(self) -> None:
        super().check()
        if self.recurrent and not self.hidden_sizes:
            raise JaxrlError("The memory is as wide as the last of hidden_sizes, which is empty.")
        if self.recurrent and self.num_envs % self.num_minibatches:
            raise JaxrlError(
                f"A recurrent minibatch holds whole environments, so num_minibatches="
                f"{self.num_minibatches} must divide num_envs={self.num_envs}."
            )

    def with_memories(self, batch: Transition) -> Transition:
        """Return a rollout whose observations come with the memory that met them."""
        if not self.recurrent:
            return batch
        before, after = batch.extras.memories
        starts = jnp.roll(batch.ended, 1, 0).at[0].set(False)
        return batch._replace(
            obs=Recalled(batch.obs, before, starts),
            next_obs=Recalled(batch.next_obs, after, jnp.zeros_like(starts)),
        )

    @property
    def shuffled_items(self) -> int:
        return self.num_envs if self.recurrent else super().shuffled_items

    def select(self, samples: Any, indices: Array) -> Any:
        if not self.recurrent:
            return super().select(samples, indices)
        # Only the first memory is kept. The others are computed again, so gradients flow back.
        steps = (self.num_envs * jnp.arange(self.num_steps)[:, None] + indices).ravel()
        chosen = trees.take(samples, steps)
        return chosen._replace(obs=chosen.obs._replace(memory=samples.obs.memory[indices]))
