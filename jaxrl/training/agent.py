"""Training one agent from start to end, with the evaluations that it gets on the way.

Evaluations have keys of their own and only read the agent's state, so they change no training.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Algorithm
from jaxrl.core.tracing import jit_recent, usual_rules
from jaxrl.core.types import PyTree
from jaxrl.policies import Policy
from jaxrl.simulators.calls import after_closing, watched
from jaxrl.training.evaluation import evaluate
from jaxrl.training.loop import Loop, LoopState
from jaxrl.training.schedule import Schedule

# What is folded into an agent's evaluation key. 0 and 1 are taken by its final evaluation.
_ON_THE_WAY, _BEST = 2, 3


class Scoring(NamedTuple):
    """How policies are evaluated."""

    episodes: int
    greedy: bool | None
    every: int | None = None  # Steps between evaluations during training.
    stop_at: float | None = None

    def ends(self, schedule: Schedule) -> np.ndarray:
        """Return the number of blocks done at each evaluation during training."""
        return schedule.eval_ends(self.every) if self.every else np.zeros(0, np.int64)

    def check(self, schedule: Schedule) -> None:
        if self.stop_at is not None and self.every is None:
            raise JaxrlError("stop_at is compared with evaluations, so it needs eval_every.")
        if self.every is None:
            return
        if self.every >= schedule.total_steps + schedule.steps_per_iteration:
            raise JaxrlError(
                f"eval_every={self.every:,} is more than the budget of {schedule.total_steps:,}."
            )
        schedule.eval_ends(self.every)


class Evaluations(NamedTuple):
    """An agent's evaluations so far."""

    returns: Array  # [evaluations]. NaN until each is made, and after the agent has stopped.
    made: Array  # How many so far.
    best_return: Array
    best_policy: Policy
    stopped_after: Array  # The index of the one that reached `stop_at`, or -1.


class Trained(struct.PyTreeNode):
    """One agent after training.

    Attributes:
        policy: The final policy, or the one that reached `stop_at`.
        metrics: Curves by name, each [points]: means since the point before, or NaN.
        diverged: Whether a reward, a metric or a weight became NaN or infinite.
        eval_returns: With `eval_every`, the mean return at each of `eval_steps`.
        best_policy: With `eval_every`, the policy that scored highest.
        best_return: Its mean return on fresh episodes, which had no part in choosing it.
    """

    policy: Policy
    metrics: dict[str, Array]
    diverged: Array
    healthy_iterations: Array  # How many iterations went by before it diverged.
    schedule: Schedule = struct.field(pytree_node=False)
    eval_every: int | None = struct.field(pytree_node=False, default=None)
    eval_returns: Array | None = None
    best_policy: Policy | None = None
    best_return: Array | None = None
    stopped_after: Array | None = None

    @property
    def steps(self) -> np.ndarray:
        """The environment steps taken at each point of `metrics`."""
        return self.schedule.steps_after(self.schedule.point_ends)

    @property
    def steps_per_agent(self) -> int:
        """The budget, rounded down to whole iterations."""
        return self.schedule.total_steps

    @property
    def eval_steps(self) -> np.ndarray:
        """The environment steps taken at each evaluation."""
        return self.schedule.steps_after(Scoring(1, None, self.eval_every).ends(self.schedule))

    @property
    def stopped_at(self) -> np.ndarray:
        """The step at which the agent reached `stop_at`, or -1."""
        if self.stopped_after is None:
            return np.full(np.shape(self.diverged), -1)
        return np.append(self.eval_steps, -1)[np.asarray(self.stopped_after)]

    @property
    def diverged_at(self) -> np.ndarray:
        """The step that ended the iteration in which the agent diverged, or -1."""
        healthy = np.asarray(self.healthy_iterations, np.int64)
        iterations = np.minimum(healthy + 1, self.schedule.iterations)
        return np.where(self.diverged, iterations * self.schedule.steps_per_iteration, -1)


@usual_rules()
def train(
    algo: Algorithm,
    env: Environment,
    key: Array,
    total_steps: int,
    *,
    initial_policy: Policy | None = None,
    eval_every: int | None = None,
    eval_env: Environment | None = None,
    eval_episodes: int = 32,
    eval_greedy: bool | None = None,
    stop_at: float | None = None,
    data_parallel: bool = False,
) -> Trained:
    """Return one agent, trained for `total_steps` steps over all its environments.

    The function is pure: `jit` and `vmap` it over keys, float hyperparameters and float parameters
    of the environment.

    Args:
        total_steps: The budget. It is rounded down to whole iterations.
        initial_policy: Weights to start from, with a fresh optimiser and fresh schedules.
        eval_every: Steps between evaluations, which change nothing that is learned.
        eval_env: The environment for those. By default, `env`.
        eval_episodes: Episodes in each.
        eval_greedy: Whether they act greedily. By default as in `evaluate`.
        stop_at: Return the first policy whose evaluation reaches this. The whole budget is still
            computed: only `run` saves the time.
        data_parallel: Split the environments and the minibatches among all local devices.
    """
    values.key(key)
    loop = Loop.create(algo, env, total_steps, initial_policy, eval_env)
    if values.flag("data_parallel", data_parallel):
        loop = loop.data_parallel(jax.local_devices())
    if initial_policy is not None:
        initial_policy.check_single()
    if eval_every is None and eval_env is not None:
        raise JaxrlError("train evaluates only with eval_every, so eval_env needs it.")
    every = None if eval_every is None else values.whole("eval_every", eval_every)
    target = None if stop_at is None else float(values.scalar("stop_at", stop_at))
    scoring = Scoring(values.whole("eval_episodes", eval_episodes), eval_greedy, every, target)
    scoring.check(loop.schedule)
    return watched(lambda: _train(loop, key, scoring), env, eval_env)


def _train_agent(loop: Loop, key: Array, scoring: Scoring) -> Trained:
    state = begin(loop, key, scoring)
    if scoring.every is None:
        state = loop.advance(state, np.uint32(0), np.uint32(loop.schedule.blocks))
        return after_closing(loop.env, state.agent.episodes, finish(loop, state, scoring))
    typed_key = key if trees.is_key(key) else jax.random.wrap_key_data(key)
    eval_key = jax.random.fold_in(jax.random.clone(typed_key), 3)  # Training has 0 to 2.
    ends = jnp.asarray([0, *loop.schedule.eval_ends(scoring.every)], jnp.uint32)

    def up_to_evaluation(i: Array, state: LoopState) -> LoopState:
        state = loop.advance(state, ends[i], ends[i + 1])
        return state._replace(evals=add_evaluation(loop, state, eval_key, i, scoring))

    state = jax.lax.fori_loop(0, len(ends) - 1, up_to_evaluation, state)
    best_return = score_best(loop, state, eval_key, scoring)
    trained = finish(loop, state, scoring).replace(best_return=best_return)
    return after_closing(loop.env, state.agent.episodes, trained)


_train = jit_recent(_train_agent, static_argnums=2)


def score(loop: Loop, policy: PyTree, key: Array, scoring: Scoring) -> tuple[Array, PyTree]:
    """Return a policy's mean return, and the mean over episodes of each number in `info`."""
    env = loop.env if loop.eval_env is None else loop.eval_env
    episodes = evaluate(policy, env, key, scoring.episodes, scoring.greedy)
    return episodes.returns.mean(), jax.tree.map(jnp.nanmean, episodes.info)


def score_best(loop: Loop, state: LoopState, eval_key: Array, scoring: Scoring) -> Array:
    """Return the best policy's mean return on fresh episodes. NaN if no evaluation had a score."""
    mean = score(loop, state.evals.best_policy, jax.random.fold_in(eval_key, _BEST), scoring)[0]
    return jnp.where(state.evals.best_return > -jnp.inf, mean, jnp.nan)


def begin(loop: Loop, key: Array, scoring: Scoring) -> LoopState:
    """Return the state that training starts from, with room for its evaluations."""
    state = loop.start(key)
    if scoring.every is None:
        return state
    returns = jnp.full(len(loop.schedule.eval_ends(scoring.every)), jnp.nan, jnp.float32)
    policy = loop.algo.policy(state.agent.state)
    evals = Evaluations(returns, jnp.int32(0), jnp.float32(-jnp.inf), policy, jnp.int32(-1))
    return state._replace(evals=evals)


def add_evaluation(
    loop: Loop, state: LoopState, key: Array, index: Array, scoring: Scoring
) -> Evaluations:
    """Return the record with evaluation number `index`, unless it has that or has stopped."""
    before: Evaluations = state.evals
    schedule, policy = loop.schedule, loop.algo.policy(state.agent.state)
    key = jax.random.fold_in(jax.random.fold_in(key, _ON_THE_WAY), index)
    steps = schedule.steps_after(scoring.ends(schedule))
    iterations = jnp.asarray(steps // schedule.steps_per_iteration, jnp.uint32)[index]
    is_healthy = _is_finite(policy) & (state.agent.healthy_iterations >= iterations)
    mean = jnp.where(is_healthy, score(loop, policy, key, scoring)[0], jnp.nan)
    best = trees.select(mean >= before.best_return, (mean, policy), before[2:4])
    stops = scoring.stop_at is not None and mean >= scoring.stop_at
    index = jnp.asarray(index, jnp.int32)
    after = Evaluations(
        before.returns.at[index].set(mean), index + 1, *best, jnp.where(stops, index, -1)
    )
    return trees.select((before.made == index) & (before.stopped_after < 0), after, before)


def finish(loop: Loop, state: LoopState, scoring: Scoring) -> Trained:
    """Return the agent. One that stopped is as it was then, however long it was computed for."""
    policy, healthy = loop.algo.policy(state.agent.state), state.agent.healthy_iterations
    diverged = ~_is_finite(policy) | (healthy < np.uint32(loop.schedule.iterations))
    metrics = {name: mean.total / mean.count for name, mean in state.totals.items()}
    if (evals := state.evals) is None:
        return Trained(policy, metrics, diverged, healthy, loop.schedule)
    stopped = evals.stopped_after >= 0  # Its last evaluation was then its best.
    counted = points_counted(loop.schedule, scoring, evals.stopped_after)
    return Trained(
        trees.select(stopped, evals.best_policy, policy),
        {name: jnp.where(counted, curve, jnp.nan) for name, curve in metrics.items()},
        diverged & ~stopped,
        healthy,
        loop.schedule,
        eval_every=scoring.every,
        eval_returns=evals.returns,
        best_policy=evals.best_policy,
        stopped_after=evals.stopped_after,
    )


def points_counted(schedule: Schedule, scoring: Scoring, stopped_after: PyTree) -> PyTree:
    """Return whether each metric point was complete before an agent stopped, as [..., points]."""
    last_blocks = np.append(scoring.ends(schedule), schedule.blocks)
    counts = schedule.point_ends.searchsorted(last_blocks, "right")
    counts = counts if isinstance(stopped_after, np.ndarray) else jnp.asarray(counts)
    return np.arange(len(schedule.point_ends)) < counts[stopped_after][..., None]


def _is_finite(policy: Policy) -> Array:
    """Bounds on actions may be infinite. Nothing that was learned may be."""
    learned = jax.tree.leaves(policy.replace(spec=None))
    return jnp.array([jnp.isfinite(leaf).all() for leaf in learned]).all()
