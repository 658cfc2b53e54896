"""The training loop that every method shares: collect a rollout, update, repeat."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl import ops
from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, layers
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm, Clock, Mean
from jaxrl.core.settings import Settings
from jaxrl.core.spaces import Spec
from jaxrl.core.types import AgentState, Noise, Observation, PyTree, Scalar
from jaxrl.networks import sharding
from jaxrl.ops import loops
from jaxrl.policies import Policy
from jaxrl.simulators.calls import simulator_of
from jaxrl.training import checks, collection
from jaxrl.training.grouping import in_groups
from jaxrl.training.schedule import Schedule
from jaxrl.training.vector_env import vectorize

_RESTARTS = np.uint32(2**32 - 1)  # No block has this number.


class Agent(NamedTuple):
    """What changes from one iteration to the next."""

    state: AgentState
    episodes: collection.Episodes
    healthy_iterations: Array


class LoopState(NamedTuple):
    """Everything that training needs in order to resume after a block."""

    key: Array
    agent: Agent
    totals: dict[str, Mean]  # Of each metric, at each point.
    rounding: Array  # Kahan compensation for the present point's totals, in a long run.
    evals: PyTree = None  # The agent's `Evaluations`, which training only passes on.


class Loop(struct.PyTreeNode):
    """Training in pure stages, so that the runner can stop between blocks."""

    algo: Algorithm
    env: Environment
    schedule: Schedule = struct.field(pytree_node=False)
    initial_policy: Policy | None = None
    eval_env: Environment | None = None
    trace_id: str = struct.field(pytree_node=False, default="")  # A new one makes jit trace afresh.
    unprepared: Any = struct.field(pytree_node=False, default=None)  # See `points.loop_at`.
    devices: tuple[jax.Device, ...] = struct.field(pytree_node=False, default=())  # If several.

    @classmethod
    def create(
        cls,
        algo: Algorithm,
        env: Environment,
        total_steps: int,
        initial_policy: Policy | None = None,
        eval_env: Environment | None = None,
    ) -> Self:
        checks.check_algorithm(algo)
        checks.check_initial_policy(algo, initial_policy)
        checks.check_environment(env)
        total_steps = values.whole("total_steps", total_steps)
        if initial_policy is not None:
            checks.check_fits("initial_policy", initial_policy.spec, env)
        if eval_env is not None:
            checks.check_environment(eval_env)
            checks.check_fits("env", env.spec, eval_env, "eval_env")
        algo = prepared(suited(algo, env), env, total_steps)
        schedule = Schedule.plan(total_steps, algo.num_envs, algo.num_steps, noise_bytes(algo, env))
        return cls(algo, env, schedule, initial_policy, eval_env)

    @property
    def has_simulators(self) -> bool:
        return bool(simulator_of(self.env) or simulator_of(self.eval_env))

    def data_parallel(self, devices: Sequence[jax.Device]) -> Self:
        """Return the loop with its environments and its networks' batches split among devices."""
        if self.has_simulators:
            raise JaxrlError("data_parallel is for tasks in JAX. A simulator steps on the host.")
        if self.algo.num_envs % len(devices):
            raise JaxrlError(
                f"data_parallel shares num_envs={self.algo.num_envs} among {len(devices)} "
                "devices, so it must be a multiple of that."
            )
        return self.replace(devices=tuple(devices) if len(devices) > 1 else ())

    def start(self, key: Array) -> LoopState:
        typed_key = key if trees.is_key(key) else jax.random.wrap_key_data(key)
        init_key, reset_key, loop_key = jax.random.split(typed_key, 3)
        state = self.algo.init(init_key, self.env.spec)
        if getattr(self.algo, "share_frames", False):
            depth, axis = stacked_frames(self.env)
            state = ops.share_frames(state, depth, (self.algo.num_steps, self.algo.num_envs), axis)
        if self.initial_policy is not None:
            checks.check_same_kind(self.initial_policy, self.algo.policy(state))
            state = self.algo.adopt(state, self.initial_policy)  # type: ignore[attr-defined]
        memory = self.algo.first_memory(state) if hasattr(self.algo, "first_memory") else None
        reset_keys = jax.random.split(reset_key, self.algo.num_envs)
        episodes = collection.begin(self.env, reset_keys, memory, autoreset=True)
        if self.initial_policy is not None:  # Traced bounds cannot raise, so they give NaN.
            fits = checks.check_fits("initial_policy", self.initial_policy.spec, self.env)
            episodes = episodes._replace(returns=jnp.where(fits, episodes.returns, jnp.nan))
        agent = Agent(state, episodes, jnp.uint32(0))
        noise = jax.eval_shape(lambda: trees.take(_draw(self.algo, self.env, key, 1), 0))
        _, sums = _iterate.eval_shape(self, agent, noise, jnp.uint32(0))
        totals = jax.tree.map(lambda _: jnp.zeros(len(self.schedule.point_ends), jnp.float32), sums)
        return LoopState(
            loop_key, agent, totals, jnp.zeros(len(jax.tree.leaves(sums)), jnp.float32)
        )

    def restart(self, loop_state: LoopState, block: Array) -> LoopState:
        """Return `loop_state` with new episodes, for a simulator's own state is never stored."""
        key = jax.random.fold_in(jax.random.fold_in(loop_state.key, _RESTARTS), block)
        agent, keys = loop_state.agent, jax.random.split(key, self.algo.num_envs)
        memory = jax.tree.map(jnp.zeros_like, agent.episodes.memory)
        episodes = collection.begin(self.env, keys, memory, autoreset=True)
        state = ops.cut_episodes(agent.state, self.algo.num_envs)
        return loop_state._replace(agent=agent._replace(state=state, episodes=episodes))

    def advance(self, loop_state: LoopState, first: ArrayLike, stop: ArrayLike) -> LoopState:
        """Return `loop_state` after the blocks from `first` up to `stop`, both uint32."""
        after = jax.lax.fori_loop(first, stop, self._block, loop_state._replace(evals=None))
        return after._replace(evals=loop_state.evals)

    def _block(self, block: Array, loop_state: LoopState) -> LoopState:
        length, iterations = self.schedule.block_length, self.schedule.iterations
        key = jax.random.fold_in(loop_state.key, block)
        noise = _draw(self.algo, self.env, key, length)
        first = block * length
        count: ArrayLike = length
        if self.schedule.earlier:
            starts = jnp.asarray(self.schedule.stage_iterations, jnp.uint32)
            blocks = jnp.asarray(self.schedule.stage_blocks, jnp.uint32)
            stage = (block >= blocks[1:]).sum()
            first = starts[stage] + (block - blocks[stage]) * length
            count = jnp.minimum(starts[stage + 1] - first, length).astype(jnp.int32)
        elif iterations % length:
            count = jnp.minimum(np.uint32(iterations) - first, length).astype(jnp.int32)

        def iterate(
            i: Array, carry: tuple[Agent, dict[str, Mean]]
        ) -> tuple[Agent, dict[str, Mean]]:
            own = jax.tree.map(lambda x: _row(x, i), noise)
            agent, sums = _iterate(self, carry[0], own, first + i.astype(jnp.uint32))
            return agent, jax.tree.map(jnp.add, carry[1], sums)

        carry = loop_state.agent, jax.tree.map(lambda _: jnp.float32(0), loop_state.totals)
        start = np.int32(0)
        unroll = loops.trips_to_unroll(iterate, start, carry) if type(count) is int else None
        agent, sums = jax.lax.fori_loop(start, count, iterate, carry, unroll=unroll)
        ends, rounding = self.schedule.point_ends.astype(np.uint32), loop_state.rounding
        point = (block >= ends).sum()
        if self.schedule.blocks <= ops.LONG_SUM * len(ends):
            totals = jax.tree.map(
                lambda total, new: total.at[point].add(new), loop_state.totals, sums
            )
            return LoopState(loop_state.key, agent, totals, rounding)
        (before, unravel), new = (
            ravel_pytree(trees.take(loop_state.totals, point)),
            ravel_pytree(sums)[0],
        )
        after, rounding = ops.kahan_add(before, new, jnp.where((block == ends).any(), 0, rounding))
        totals = jax.tree.map(
            lambda total, x: total.at[point].set(x), loop_state.totals, unravel(after)
        )
        return LoopState(loop_state.key, agent, totals, rounding)


def stacked_frames(env: Environment) -> tuple[int, int]:
    """Return the frames in an observation and their axis. It is 1 if a wrapper may change them."""
    last = next(layer for layer in layers(env) if not getattr(layer, "keeps_observations", False))
    return getattr(last, "stacked_frames", (1, -1))


def suited(algo: Algorithm, env: Environment) -> Algorithm:
    """Return the algorithm with any defaults that it has for a simulator, whose steps are dear."""
    return algo.for_simulators() if isinstance(algo, Settings) and simulator_of(env) else algo


def prepared(algo: Algorithm, env: Environment, total_steps: int) -> Algorithm:
    """Return the algorithm as the loop runs it."""
    algo = algo.prepare(env.spec, total_steps) if hasattr(algo, "prepare") else algo
    return jax.tree.map(_single_precision, algo)


def noise_bytes(algo: Algorithm, env: Environment) -> int:
    """Return the size of one iteration's random numbers."""
    return trees.count_bytes(jax.eval_shape(lambda: _draw(algo, env, jax.random.key(0), 1)))


def _single_precision(leaf: PyTree) -> PyTree:
    """Learners work in float32, whatever precision JAX or the environment is set to."""
    if isinstance(leaf, float):
        return np.float32(leaf)
    return leaf.astype(np.float32) if getattr(leaf, "dtype", None) == np.float64 else leaf


def _row(noise: Array, i: Array) -> Array:
    row = jax.lax.dynamic_index_in_dim(noise, i, keepdims=False, allow_negative_indices=False)
    # JAX's key-reuse check cannot tell that each row is taken once.
    return jax.random.clone(row) if trees.is_key(row) else row


def algorithm_noise(
    algo: Algorithm, key: Array, spec: Spec, iterations: int
) -> tuple[Noise, Noise]:
    """Return the noise for `act` and for `update`: the algorithm's own, or else keys."""
    if hasattr(algo, "noise"):
        return algo.noise(key, spec, iterations)
    act_key, update_key = jax.random.split(key)
    acting = jax.random.split(act_key, (iterations, algo.num_steps))
    return acting, jax.random.split(update_key, iterations)


def _draw(algo: Algorithm, env: Environment, key: Array, iterations: int) -> PyTree:
    """Return the random numbers of some iterations: for their rollouts, and for their updates."""
    algo_key, env_key = jax.random.split(key)
    acting, updating = algorithm_noise(algo, algo_key, env.spec, iterations)
    stepping = vectorize(env, autoreset=True).noise(
        env_key, (iterations, algo.num_steps, algo.num_envs)
    )
    return (acting, stepping), updating


@jax.jit
def _iterate(
    loop: Loop, agent: Agent, noise: Noise, iteration: Array
) -> tuple[Agent, dict[str, Mean]]:
    """Return the agent after one rollout and one update, and each metric's sum and count."""
    budget: Scalar = float(loop.schedule.iterations)
    for earlier in reversed(loop.schedule.earlier):  # Each stage anneals to its own end.
        budget = jnp.where(iteration < np.uint32(earlier), float(earlier), budget)
    clock = Clock(iteration, iteration.astype(jnp.float32) / budget)

    def act(memory: PyTree, obs: Observation, noise: Noise) -> tuple[Array, PyTree, PyTree]:
        return loop.algo.act(agent.state, memory, obs, noise, clock)

    with sharding.among(loop.devices):
        episodes = sharding.split(agent.episodes)
        episodes, batch, info, ended = collection.collect(act, loop.env, episodes, noise[0])
        batch = sharding.whole(batch)  # Minibatches and replay draw from all of it.
        simulator = simulator_of(loop.env)
        seen = simulator.for_learning(batch, info, episodes.memory) if simulator else batch
        state, learned = in_groups(loop.algo.update, agent.state, seen, noise[1], clock)
    means = {n: m if isinstance(m, Mean) else Mean(m, 1) for n, m in {**ended, **learned}.items()}
    sums = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), means)
    finite = jnp.isfinite(sum(mean.total for mean in sums.values()) + episodes.returns.sum())
    healthy = agent.healthy_iterations + (finite & (agent.healthy_iterations == iteration))
    return Agent(state, episodes, healthy), sums | collection.info_metrics(info, batch.ended)
