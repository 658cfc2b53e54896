"""Checks on the arguments of `train`, `evaluate` and `run`."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Settings, fields_of
from jaxrl.core.spaces import Box, Spec, describe_space
from jaxrl.core.types import Keywords
from jaxrl.networks import Network
from jaxrl.policies import Policy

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
        if field.type is float:
            values.scalar(name, getattr(algo, name))


def check_environment(env: object) -> None:
    if not isinstance(env, Environment):
        if type(env).__module__.startswith("gymnasium."):
            raise JaxrlError(
                "Training needs an environment in JAX, from jaxrl.make, not Gymnasium."
            )
        shown = repr(env) if isinstance(env, str) else "env"
        raise JaxrlError(
            f"Expected an environment, not a {type(env).__name__}. Pass jaxrl.make({shown})."
        )


def check_initial_policy(algo: object, policy: object) -> None:
    if policy is not None and not isinstance(policy, Policy):
        raise JaxrlError(
            f"initial_policy must be a Policy, not a {type(policy).__name__}. "
            "Read a file with jaxrl.load_policy."
        )
    if policy is not None and not hasattr(algo, "adopt"):
        raise JaxrlError(f"{type(algo).__name__} has no `adopt`, so it cannot start from a policy.")


def check_fits(what: str, policy: Spec, env: Environment) -> bool | jax.Array | np.bool_:
    """Raise unless a policy has a task's spaces. Return whether bounds that are traced agree."""
    theirs = env.spec
    for name in ("observation_space", "action_space"):
        ours, wanted = (describe_space(getattr(spec, name)) for spec in (policy, theirs))
        if ours != wanted:
            raise JaxrlError(f"{what}'s {name} is {ours}, but {env.name}'s is {wanted}.")
    if policy.masked != theirs.masked:
        masked, plain = (what, env.name) if policy.masked else (env.name, what)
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
            f"{env.name}'s between {np.squeeze(their_low)} and {np.squeeze(their_high)}."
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
