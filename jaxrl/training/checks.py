"""Checks on the arguments of `train`, `evaluate` and `run`."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment, standard_outcome
from jaxrl.core.errors import JaxrlError, explained
from jaxrl.core.settings import Scheduled, Settings, fields_of
from jaxrl.core.spaces import Box, Discrete, Spec, describe_space, map_parts, split_mask
from jaxrl.core.types import Keywords, PyTree
from jaxrl.networks import Network
from jaxrl.policies import Policy
from jaxrl.simulators.calls import handles_in, simulator_of
from jaxrl.training.vector_env import is_users_own

_MEMBERS = ("num_envs", "num_steps", "init", "act", "update", "policy")


def check_algorithm(algo: object) -> None:
    if isinstance(algo, type):
        raise JaxrlError(f"Pass an instance, {algo.__name__}(), not the class itself.")
    if missing := [name for name in _MEMBERS if not hasattr(algo, name)]:
        raise JaxrlError(
            f"Expected an algorithm such as jaxrl.PPO(), but this {type(algo).__name__} has no "
            f"{', '.join(missing)}."
        )
    if jax.tree_util.all_leaves([algo]):
        raise JaxrlError(f"{type(algo).__name__} must be a pytree, such as a flax.struct class.")
    for path, _ in jax.tree.leaves_with_path(algo):
        if (name := getattr(path[0], "name", None)) in _MEMBERS:
            raise JaxrlError(
                f"{name} fixes a shape. Declare it with struct.field(pytree_node=False)."
            )
    for name, field in fields_of(type(algo)).items() if isinstance(algo, Settings) else ():
        if field.type is float and not isinstance(getattr(algo, name), Scheduled):
            values.scalar(name, getattr(algo, name))


def check_environment(env: object) -> None:
    if not isinstance(env, Environment):
        if hasattr(env, "np_random"):
            raise JaxrlError("Pass jaxrl.make of a Gymnasium environment's id, class or function.")
        if isinstance(env, type):
            raise JaxrlError(f"Pass an instance, {env.__name__}(), not the class itself.")
        shown = repr(env) if isinstance(env, str) else "env"
        raise JaxrlError(
            f"Expected an environment, not a {type(env).__name__}. Pass jaxrl.make({shown})."
        )
    if env is not env.unwrapped or is_users_own(env):
        _check_steps(env)


def _check_steps(env: Environment) -> None:
    """Trace a reset and a step, and raise for what would make the loop fail or go wrong."""
    with explained(env.name):
        spec, key = env.spec, jax.eval_shape(jax.random.key, 0)
        action = jax.ShapeDtypeStruct(spec.action_space.shape, spec.action_space.dtype)

        def first_step(key: jax.Array, action: jax.Array) -> PyTree:
            state, obs = env.reset(key)
            after, outcome = env.step(
                jax.tree.map(jnp.asarray, state), action, jax.random.clone(key)
            )
            return (state, obs), (after, standard_outcome(outcome).obs)

        first, later = jax.eval_shape(first_step, key, action)
    trees.agreed_dtypes(env.name, "state", first[0], later[0])
    if len(handles_in(first[0])) != bool(simulator_of(env)):
        raise JaxrlError(f"To hold a simulator, {env.name} must be a Wrapper of that one alone.")

    def check_shape(part: Box | Discrete, x: jax.ShapeDtypeStruct) -> None:
        if x.shape != part.shape:
            raise JaxrlError(f"{env.name} observes shape {x.shape}, but its spec says {part}.")

    for obs, mask in (split_mask(first[1]), split_mask(later[1])):
        if (mask is not None) != spec.masked:
            raise JaxrlError(f"{env.name}'s observations must be Masked exactly if spec.masked is.")
        map_parts(check_shape, spec.observation_space, obs)
    if isinstance(space := spec.action_space, Box) and (space.low is None or space.high is None):
        raise JaxrlError(f"{env.name}'s actions need bounds, as in Box((2,), low=-1.0, high=1.0).")


def check_initial_policy(algo: object, policy: object) -> None:
    if policy is not None and not isinstance(policy, Policy):
        raise JaxrlError(
            f"initial_policy must be a Policy, not a {type(policy).__name__}. "
            "Read a file with jaxrl.load_policy."
        )
    if policy is not None and not hasattr(algo, "adopt"):
        raise JaxrlError(f"{type(algo).__name__} has no `adopt`, so it cannot start from a policy.")


def check_fits(
    what: str, policy: Spec, env: Environment, called: str = ""
) -> bool | jax.Array | np.bool_:
    """Raise unless a policy has a task's spaces. Return whether bounds that are traced agree."""
    theirs, called = env.spec, called or env.name
    for name in ("observation_space", "action_space"):
        ours, wanted = (describe_space(getattr(spec, name)) for spec in (policy, theirs))
        if ours != wanted:
            raise JaxrlError(f"{what}'s {name} is {ours}, but {called}'s is {wanted}.")
    if policy.masked != theirs.masked:
        masked, plain = (what, called) if policy.masked else (called, what)
        raise JaxrlError(f"{masked}'s observations have an action mask, but not {plain}'s.")
    if not isinstance(space := policy.action_space, Box):
        return True
    bounds = [(box.low, box.high) for box in (space, theirs.action_space)]  # type: ignore[union-attr]
    xp = jnp if trees.is_traced(bounds) else np
    low, high, their_low, their_high = (xp.asarray(end) for pair in bounds for end in pair)
    agree = xp.allclose(low, their_low, atol=0) & xp.allclose(high, their_high, atol=0)
    if xp is np and not agree:
        raise JaxrlError(
            f"{what}'s actions lie between {np.squeeze(low)} and {np.squeeze(high)}, but "
            f"{called}'s between {np.squeeze(their_low)} and {np.squeeze(their_high)}."
        )
    return agree


def check_same_kind(given: Policy, wanted: Policy) -> None:
    """Raise unless an initial policy is built like the one that the algorithm would start with."""
    theirs, ours = _outline(given), _outline(wanted)
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            raise JaxrlError(
                f"initial_policy does not fit: its {name} is {theirs.get(name)}, but this "
                f"algorithm's, on this environment, is {ours.get(name)}."
            )


def _outline(policy: Policy) -> Keywords:
    outline = {"class": type(policy).__name__}
    for field, network in vars(policy).items():
        if isinstance(network, Network):
            outline |= {
                n: getattr(network, n)
                for n in ("hidden_sizes", "activation", "dueling", "layer_norm", "image_layout")
            }
            outline["network"] = values.describe(network.torso)
            outline[field] = "present"
    if hasattr(policy, "observation_moments"):
        outline["normalize_observations"] = str(policy.observation_moments is not None)
    if hasattr(policy, "params"):
        outline["weights' shape"] = jax.tree.map(jnp.shape, policy.params)
    return outline
