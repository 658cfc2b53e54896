"""Users' torsos in stored policies. A file names one, and never holds or imports its code."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.spaces import Box, Discrete, map_parts
from jaxrl.core.tracing import usual_rules
from jaxrl.core.types import PyTree
from jaxrl.core.values import describe
from jaxrl.networks.network import Network
from jaxrl.networks.state import mode_arguments


@dataclasses.dataclass(frozen=True)
class MissingTorso:
    """Stands for a torso until the user supplies it again."""

    description: str
    fingerprint: tuple[float, ...] = ()  # Older files have none.

    def __call__(self, *_: object) -> Any:
        raise JaxrlError(
            f"This policy was trained with your own network, {self.description}. Supply it again "
            "when loading: network=... in Python, or --network MODULE:NAME."
        )


def without_torso(network: Network) -> Network:
    """Return a network as it is stored."""
    if network.torso is None or isinstance(network.torso, MissingTorso):
        return network
    return network.clone(torso=MissingTorso(describe(network.torso), _fingerprint(network)))


def with_torso(network: Network, given: object) -> Network:
    """Return a stored network with its torso, given that, a list that holds it, or None."""
    options = given if isinstance(given, list) else [] if given is None else [given]
    if not isinstance(missing := network.torso, MissingTorso) or not options:
        return network
    for torso in options:
        check_torso(torso)
    same = [torso for torso in options if describe(torso) == missing.description]
    # A class may have been renamed. The same class with other fields is another network.
    name = type(options[0]).__name__
    if not same and (options[1:] or missing.description.startswith(f"{name}(")):
        shown = ", ".join(map(describe, options))
        raise JaxrlError(f"This policy's network is {missing.description}, not {shown}.")
    for whole in (network.clone(torso=torso) for torso in same or options):
        if not missing.fingerprint or _agree(missing, whole):
            return whole
    raise JaxrlError(
        f"That network does not fit the stored weights: it computes differently from the "
        f"{missing.description} that was trained. If it has been edited, restore it."
    )


def _agree(missing: MissingTorso, network: Network) -> bool:
    try:
        (count, *stored), (given_count, *given) = missing.fingerprint, _fingerprint(network)
    except Exception as error:
        raise JaxrlError(f"That network does not fit these observations. {brief(error)}") from error
    # The margin allows for another device, at half precision.
    margin = 0.02 * max(map(abs, stored))
    return count == given_count and np.allclose(stored, given, rtol=0, atol=margin)


@usual_rules()
def _fingerprint(network: Network) -> tuple[float, ...]:
    """Return a torso's number of weights, and some of its outputs for fixed weights and inputs.

    Unlike a hash of its program, these survive an upgrade of JAX.
    """
    drawn = 0

    def scattered(*shape: int) -> np.ndarray:
        nonlocal drawn
        places = drawn + np.arange(size := math.prod(shape), dtype=np.int64)
        drawn += size
        return np.sin((places % 10_007) ** 2).reshape(shape).astype(np.float32)

    def part(space: Box | Discrete) -> np.ndarray:
        if isinstance(space, Discrete):
            return (np.arange(space.n) == [[0], [space.n - 1]]).astype(np.float32)
        return scattered(2, *space.shape)

    def weights(like: PyTree) -> np.ndarray:
        return (scattered(*like.shape) / math.sqrt(math.prod(like.shape[:-1]))).astype(like.dtype)

    torso, inputs = network.torso, map_parts(part, network.observation_space)
    mode = mode_arguments(torso, False)
    shapes = jax.eval_shape(lambda key: torso.init(key, inputs, **mode), jax.random.key(0))
    variables = jax.tree.map(weights, shapes)
    if "batch_stats" in variables:  # Variances are among them.
        variables["batch_stats"] = jax.tree.map(abs, variables["batch_stats"])
    apply = jax.jit(lambda *both: torso.apply(*both, **mode))
    outputs = np.ravel(apply(variables, inputs)).astype(float)
    chosen = outputs[np.linspace(0, outputs.size - 1, 32, dtype=int)]
    return (drawn, *np.nan_to_num(chosen, posinf=0, neginf=0).tolist())


def check_torso(torso: object) -> None:
    if not isinstance(torso, nn.Module):
        hint = "the class itself" if isinstance(torso, type) else f"a {type(torso).__name__}"
        raise JaxrlError(f"network must be an instance of a flax.linen.Module, not {hint}.")
