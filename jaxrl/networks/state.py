"""What a network keeps beside its weights: batch statistics, and a key for dropout and noise.

It lies among the network's `params`, so whatever copies, averages or stores weights takes it along.
A network is in training mode only while its own gradient is being taken.
"""

import dataclasses
import inspect
from typing import Any, Self

import flax.linen as nn
import jax
from flax import struct
from jax import Array

from jaxrl.core.types import Keywords, Params, PyTree

STATE = "state"  # Its entry in a network's `params`. Most networks have none.


class NetworkState(struct.PyTreeNode):
    batch_stats: Params
    key: Array  # A key's raw data. Each training pass leaves a new one.
    dropout: Array | None = None  # The share of each hidden layer that a training pass drops.
    exploring: bool = struct.field(pytree_node=False, default=False)

    def explore(self, step: Array) -> Self:
        """Return the state with its noisy layers on, at a draw that is this step's own."""
        key = jax.random.fold_in(jax.random.fold_in(self._typed_key(), 3), step)
        return self.replace(key=jax.random.key_data(key), exploring=True)

    def apply(self, network: nn.Module, weights: Params, *inputs: PyTree, **more: PyTree) -> PyTree:
        """Return a network's results with the running statistics, and without dropout."""
        rngs = {"noise": self._typed_key()} if self.exploring else {}
        variables = {"params": weights, "batch_stats": self.batch_stats}
        return network.apply(variables, *inputs, **more, rngs=rngs)

    def _typed_key(self) -> Array:
        return jax.random.wrap_key_data(self.key, impl="threefry2x32")


@dataclasses.dataclass
class Training:
    """Stands for a `NetworkState` while a loss is traced, and holds the one that follows it."""

    state: NetworkState

    def apply(self, network: nn.Module, weights: Params, *inputs: PyTree, **more: PyTree) -> PyTree:
        """Return a network's results with the batch's own statistics, dropout and noise."""
        state = self.state
        next_key, dropout_key, noise_key = jax.random.split(state._typed_key(), 3)
        results, changed = network.apply(
            {
                "params": weights,
                "batch_stats": state.batch_stats,
                "rates": {"dropout": state.dropout},
            },
            *inputs,
            **more,
            rngs={"dropout": dropout_key, "noise": noise_key},
            mutable="batch_stats",
        )
        batch_stats = changed.get("batch_stats", {})
        self.state = state.replace(batch_stats=batch_stats, key=jax.random.key_data(next_key))
        return results


def map_states(function: Any, params: Params, *others: Params) -> Params:
    """Return `params` with `function(state, *the others' parts there)` in place of each state."""

    def visit(part: PyTree, *beside: PyTree) -> PyTree:
        return function(part, *beside) if _is_state(part) else part

    return jax.tree.map(visit, params, *others, is_leaf=_is_state)


def weights_of(params: Params) -> Params:
    """Return what an optimiser trains: `params` with None in place of each state."""
    return map_states(lambda _: None, params)


def with_states(weights: Params, source: Params) -> Params:
    """Return `weights` with the states that `source` has."""
    return jax.tree.map(lambda s, w: s if _is_state(s) else w, source, weights, is_leaf=_is_state)


def mode_arguments(torso: object, training: bool) -> Keywords:
    """Return the keyword that tells a user's module its mode, if it takes one."""
    taken = inspect.signature(torso.__call__).parameters if callable(torso) else ()
    return {name: training for name in ("train", "training") if name in taken}


def _is_state(part: PyTree) -> bool:
    return isinstance(part, NetworkState | Training)
