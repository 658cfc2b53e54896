"""Passing over each rollout several times, in minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepLearner, State
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Metrics
from jaxrl.core.settings import setting


class WithEpochs(DeepLearner):
    num_epochs: int = setting(4, "Passes over each rollout.", 1, 10_000)
    num_minibatches: int = setting(4, "Gradient steps in each pass.", 1)

    def check(self) -> None:
        super().check()
        size = self.rollout_size
        if size % self.num_minibatches:
            nearest = ops.nearest_divisors(size, self.num_minibatches)
            raise JaxrlError(
                f"num_minibatches={self.num_minibatches} does not divide the batch of {size} "
                f"(num_envs={self.num_envs} × num_steps={self.num_steps}). "
                f"Nearest valid: {' or '.join(map(str, nearest))}."
            )

    def run_epochs(
        self, state: State, loss: Callable[..., Any], samples: Any, key: Array, clock: Clock
    ) -> tuple[State, Any]:
        """Return the state after a gradient step on each minibatch, and the mean metrics."""

        def learn(state: State, indices: Array) -> tuple[State, Metrics]:
            return self.descend(state, loss, self.select(samples, indices), clock)

        counts = dict(num_minibatches=self.num_minibatches, num_epochs=self.num_epochs)
        minibatches = ops.minibatch_indices(key, self.shuffled_items, **counts)
        state, metrics = jax.lax.scan(learn, state, minibatches)
        return state, jax.tree.map(jnp.mean, metrics)

    @property
    def shuffled_items(self) -> int:
        return self.rollout_size

    def select(self, samples: Any, indices: Array) -> Any:
        return trees.take(samples, indices)
