"""Playing a policy: scoring it on fresh episodes, and recording its steps."""

import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, Outcome
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Mean, Transition
from jaxrl.core.spaces import NO_TIME_LIMIT
from jaxrl.core.tracing import jit_recent, usual_rules
from jaxrl.core.types import EnvState, Observation, PyTree
from jaxrl.policies import Policy, TablePolicy
from jaxrl.policies.function import FunctionPolicy
from jaxrl.simulators.calls import after_closing, simulator_of, watched
from jaxrl.training import checks, collection
from jaxrl.training.collection import Episodes
from jaxrl.training.vector_env import vectorize

MAX_EPISODES = 10_000_000
ENDLESS_STEPS = 100_000  # Without a time limit, episodes are scored on this many steps.
SIMULATORS_AT_ONCE = 32  # Further episodes wait their turn.

# A `Policy`, a table of actions or of their probabilities, or a function `(obs, key) -> action`.
PolicyLike = Policy | Array | Callable[[Observation, Array], PyTree]


class _Scores(NamedTuple):
    returns: Array
    lengths: Array


@jax.tree_util.register_pytree_node_class
class Evaluation(_Scores):
    """Scores, each [episodes]. As a tuple, it is `returns, lengths`.

    Attributes:
        returns: Undiscounted, in the environment's units.
        lengths: In steps.
        info: For each number in a step's `info`, its mean over the episode as `info/NAME`, and its
            last value as `final_info/NAME`.
    """

    info: Mapping[str, Array] = MappingProxyType({})

    def __new__(cls, returns: Array, lengths: Array, info: Mapping[str, Array] = info) -> Self:
        self = super().__new__(cls, returns, lengths)
        self.info = dict(info)
        return self

    def tree_flatten(self) -> tuple[PyTree, None]:
        return (*self, dict(self.info)), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: PyTree) -> Self:
        return cls(*parts)


@usual_rules()
def evaluate(
    policy: PolicyLike,
    env: Environment,
    key: Array,
    episodes: int = 32,
    greedy: bool | None = None,
) -> Evaluation:
    """Return the outcome of `episodes` episodes, acting greedily or by sampling.

    Every episode runs to its own end, so short ones are not favoured. The function is pure.

    Args:
        policy: A `Policy`; a table of actions or of their probabilities, such as a planner's; or a
            JAX function from one observation and a key to an action.
        greedy: By default a learned policy acts greedily, and a table of probabilities is sampled.

    Examples:
        >>> import jaxrl
        >>> env = jaxrl.make("Maze", layout="S..G")
        >>> evaluate(lambda obs, key: 1, env, jax.random.key(0), episodes=2).returns.tolist()
        [-3.0, -3.0]
    """
    policy, greedy = _checked(policy, env, key, greedy)
    count = values.whole("episodes", episodes, 1, MAX_EPISODES)
    scores = watched(lambda: _evaluate(policy, env, key, count, greedy), env)
    is_known = isinstance(policy, FunctionPolicy) and not trees.is_traced(scores)
    if is_known and np.isnan(scores.returns).any():
        raise JaxrlError(
            f"The policy function chose an action outside {env.spec.action_space}, or the "
            "environment paid NaN."
        )
    return scores


@usual_rules()
def rollout(
    policy: PolicyLike, env: Environment, key: Array, steps: int = 1000, greedy: bool | None = None
) -> Transition:
    """Return `steps` consecutive steps, each array [steps, ...], with a reset after each episode.

    `extras` holds the numbers in each step's `info`. `policy` and `greedy` are as for `evaluate`.

    Examples:
        >>> import jaxrl
        >>> env = jaxrl.make("Maze", layout="S.G")
        >>> rollout(lambda obs, key: 1, env, jax.random.key(0), steps=4).obs.tolist()
        [0, 1, 0, 1]
    """
    policy, greedy = _checked(policy, env, key, greedy)
    steps = values.whole("steps", steps, 1, NO_TIME_LIMIT)
    return watched(lambda: _rollout(policy, env, key, steps, greedy), env)


@usual_rules()
def play(
    policy: PolicyLike, env: Environment, key: Array, max_steps: int, greedy: bool | None = None
) -> tuple[EnvState, Observation, np.ndarray]:
    """Return one episode's states, observations and rewards, as NumPy arrays.

    The first two have a row more than the rewards, as they include the start.
    """
    policy, greedy = _checked(policy, env, key, greedy)
    reset_key, loop_key = jax.random.split(key)

    def step(episode: Episodes, time: Array) -> PyTree:
        after, outcome = _step(policy, env, episode, jax.random.fold_in(loop_key, time), greedy)
        return after, (after.env_state, outcome._replace(info={}))

    def episode() -> PyTree:
        keys = jax.random.split(reset_key, 1)
        first = collection.begin(env, keys, policy.blank_memory(1), autoreset=False)
        last, record = jax.lax.scan(
            step, first, jnp.arange(min(max_steps, env.max_steps_in_episode))
        )
        return after_closing(env, last.env_state, (first, record))

    first, record = watched(episode, env)
    states, outcomes = trees.take(trees.to_host(record), np.s_[:, 0])
    steps = np.append((outcomes.terminated | outcomes.truncated)[:-1], True).argmax() + 1
    later = trees.take((states, outcomes.obs), slice(steps))
    return *trees.concatenate([trees.to_host(first[:2]), later]), outcomes.reward[:steps]


def fresh_key(seed: ArrayLike, index: ArrayLike) -> Array:
    """Return a key for episodes that no run's training or evaluation has played."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), index), 3)[2]


def _checked(
    policy: object, env: Environment, key: Array, greedy: bool | None
) -> tuple[Policy, bool]:
    checks.check_environment(env)
    values.key(key)
    if isinstance(policy, list | np.ndarray | jax.Array):
        policy = TablePolicy.create(policy, env.spec)
    if callable(policy) and not isinstance(policy, Policy | type):
        return FunctionPolicy.create(policy, env.spec), False  # It always gets a key.
    if not isinstance(policy, Policy):
        raise JaxrlError(
            f"Expected a Policy such as trained.policy, or a function of an observation and a key, "
            f"not {type(policy).__name__}."
        )
    policy.check_single()
    checks.check_fits("The policy", policy.spec, env)
    return policy, values.flag("greedy", policy.greedy_by_default if greedy is None else greedy)


def _step(
    policy: Policy, env: Environment, episodes: Episodes, key: Array, greedy: bool
) -> tuple[Episodes, Outcome]:
    action_key, env_key = jax.random.split(key)
    action, memory = policy.step(episodes.memory, episodes.obs, None if greedy else action_key)
    envs = vectorize(env, autoreset=False)
    noise = envs.noise(env_key, episodes.returns.shape)
    env_state, _, outcome = envs.step(episodes.env_state, action, noise)
    if isinstance(policy, FunctionPolicy):
        outcome = outcome._replace(reward=jnp.where(policy.allows(action), outcome.reward, jnp.nan))
    return episodes.after(env_state, outcome, memory), outcome


@functools.partial(jit_recent, static_argnums=(3, 4))
def _evaluate(policy: Policy, env: Environment, key: Array, count: int, greedy: bool) -> Evaluation:
    if count <= SIMULATORS_AT_ONCE or not simulator_of(env):
        return _side_by_side(policy, env, key, count, greedy)
    turns, rest = divmod(count, SIMULATORS_AT_ONCE)
    keys = jax.random.split(key, turns + 1)
    whole = jax.lax.map(
        lambda k: _side_by_side(policy, env, k, SIMULATORS_AT_ONCE, greedy), keys[1:]
    )
    parts = [whole, _side_by_side(policy, env, keys[0], rest, greedy)] if rest else [whole]
    return jax.tree.map(lambda *each: jnp.concatenate(each, None), *parts)


def _side_by_side(
    policy: Policy, env: Environment, key: Array, count: int, greedy: bool
) -> Evaluation:
    reset_key, loop_key = jax.random.split(key)

    @jax.jit  # So that it is traced once, for the names in `info` and for the loop.
    def advance(episodes: Episodes, time: Array) -> tuple[Episodes, Array, dict[str, Array]]:
        after, outcome = _step(policy, env, episodes, jax.random.fold_in(loop_key, time), greedy)
        return after, outcome.terminated | outcome.truncated, collection.info_numbers(outcome)

    def step(carry: PyTree) -> PyTree:
        time, running, (episodes, sums, _) = carry
        after, ended, info = advance(episodes, time)
        added = {name: collection.finite_mean(x) for name, x in info.items()}
        record = after, jax.tree.map(jnp.add, sums, added), info
        return time + 1, running & ~ended, trees.select(running, record, carry[2])

    reset_keys = jax.random.split(reset_key, count)
    episodes = collection.begin(env, reset_keys, policy.blank_memory(count), autoreset=False)
    zeros = dict.fromkeys(advance.eval_shape(episodes, jnp.int32(0))[2], episodes.returns)
    record = episodes, {name: Mean(zero, zero) for name, zero in zeros.items()}, zeros
    limit = env.max_steps_in_episode if env.max_steps_in_episode < NO_TIME_LIMIT else ENDLESS_STEPS
    _, _, (episodes, sums, last) = jax.lax.while_loop(
        lambda c: c[1].any() & (c[0] < limit), step, (jnp.int32(0), jnp.ones(count, bool), record)
    )
    info = {f"info/{name}": mean.total / mean.count for name, mean in sums.items()}
    info |= {f"final_info/{n}": jnp.where(jnp.isfinite(x), x, jnp.nan) for n, x in last.items()}
    # Traced action bounds cannot raise if they differ, so they give NaN.
    fits = checks.check_fits("The policy", policy.spec, env)
    scores = Evaluation(jnp.where(fits, episodes.returns, jnp.nan), episodes.lengths, info)
    return after_closing(env, episodes.env_state, scores)


@functools.partial(jit_recent, static_argnums=(3, 4))
def _rollout(policy: Policy, env: Environment, key: Array, steps: int, greedy: bool) -> Transition:
    reset_key, action_key, env_key = jax.random.split(key, 3)

    def act(memory: PyTree, obs: Observation, key: Array) -> tuple[Array, PyTree, None]:
        return *policy.step(memory, obs, None if greedy else key), None

    first = collection.begin(env, reset_key[None], policy.blank_memory(1), autoreset=True)
    env_noise = vectorize(env, autoreset=True).noise(env_key, (steps, 1))
    noise = jax.random.split(action_key, steps), env_noise
    last, batch, info, _ = collection.collect(act, env, first, noise)
    return after_closing(env, last.env_state, trees.take(batch._replace(extras=info), np.s_[:, 0]))
