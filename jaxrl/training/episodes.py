"""Training with a record of each episode, for plots whose x-axis is the episode."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl import ops
from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Clock, Metrics, Transition
from jaxrl.core.spaces import Spec
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import AgentState, Memory, Noise, PyTree
from jaxrl.policies import Policy
from jaxrl.training.loop import Loop, algorithm_noise


class EpisodeRecord(NamedTuple):
    """Each is [episodes, ...], and NaN for an episode that the budget did not reach."""

    returns: Array
    lengths: Array
    measures: Array


@usual_rules()
def record_episodes(
    algo: Algorithm,
    env: Environment,
    key: Array,
    total_steps: int,
    episodes: int,
    measure: Callable[[Policy], Array] = lambda policy: jnp.zeros(()),
) -> EpisodeRecord:
    """Train as `train` does, with one environment, and return a record of the first episodes.

    `measure(policy)` is taken after the update that follows each episode's end.
    """
    values.key(key)
    loop = Loop.create(algo, env, total_steps)
    if algo.num_envs != 1:
        raise JaxrlError(f"Episodes have one order only if num_envs is 1, not {algo.num_envs}.")
    loop = loop.replace(algo=_Recorder(loop.algo, values.whole("episodes", episodes), measure))
    final = loop.advance(loop.start(key), np.uint32(0), np.uint32(loop.schedule.blocks))
    return final.agent.state[1]


class _Recorder(struct.PyTreeNode):
    """Its state is the algorithm's, the record, the episode's number, and its return and length."""

    algo: PyTree  # An algorithm, with whichever optional methods it has.
    episodes: int = struct.field(pytree_node=False)
    measure: Callable[[Policy], Array] = struct.field(pytree_node=False)
    num_envs = 1

    @property
    def num_steps(self) -> int:
        return self.algo.num_steps

    def init(self, key: Array, spec: Spec) -> AgentState:
        state = self.algo.init(key, spec)
        shapes = (), (), jnp.shape(self.measure(self.algo.policy(state)))
        blanks = (jnp.full((self.episodes, *shape), jnp.nan, jnp.float32) for shape in shapes)
        return state, EpisodeRecord(*blanks), jnp.int32(0), jnp.zeros((2, 2), jnp.float32)

    def noise(self, key: Array, spec: Spec, iterations: int) -> PyTree:
        return algorithm_noise(self.algo, key, spec, iterations)

    def first_memory(self, state: AgentState) -> Memory:
        return self.algo.first_memory(state[0]) if hasattr(self.algo, "first_memory") else None

    def act(self, state: AgentState, *arguments: PyTree) -> PyTree:
        return self.algo.act(state[0], *arguments)

    def update(
        self, state: AgentState, batch: Transition, noise: Noise, clock: Clock
    ) -> tuple[PyTree, Metrics]:
        inner, metrics = self.algo.update(state[0], batch, noise, clock)
        measured = self.measure(self.algo.policy(inner))

        def note(carry: PyTree, step: Transition) -> tuple[PyTree, None]:
            record, number, so_far = carry
            so_far = jnp.stack(ops.kahan_add(so_far[0], jnp.stack([step.reward, 1.0]), so_far[1]))
            row, entries = jnp.where(step.ended, number, self.episodes), (*so_far[0], measured)
            record = jax.tree.map(
                lambda x, v: x.at[row].set(v, mode="drop"), record, EpisodeRecord(*entries)
            )
            number = jnp.minimum(number + step.ended, self.episodes)
            return (record, number, jnp.where(step.ended, 0, so_far)), None

        return (inner, *jax.lax.scan(note, state[1:], trees.flatten_batch(batch))[0]), metrics
