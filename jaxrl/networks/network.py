"""The network that every deep method uses: an observation in, a vector out."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.spaces import Box, Composite, Discrete, ObservationSpace, batch_shape, map_parts
from jaxrl.core.types import Observation, Params, PyTree
from jaxrl.networks import heads, images, sharding
from jaxrl.networks.convolution import brightness
from jaxrl.networks.images import ImageLayout
from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.layers import GRU, Linear

Activation = Literal["tanh", "relu", "elu", "gelu", "swish"]
GRUInputs = tuple[Array, Array]  # The hidden state, and whether each observation starts an episode.


class Network(nn.Module):
    """A torso that turns an observation into features, and a head that turns those into outputs.

    The torso has convolutions for each image in the observation, and then a multilayer perceptron.
    Observations may have any leading batch axes. An `action`, if given, joins the perceptron's
    input. A user's `torso` takes the place of both, though an action still needs the perceptron.
    """

    observation_space: ObservationSpace
    hidden_sizes: tuple[int, ...]
    activation: Activation
    outputs: int
    output_gain: float = 1.0
    dueling: bool = False
    layer_norm: bool = False
    torso: Any = None  # A user's Flax module.
    image_layout: ImageLayout = "auto"

    @nn.compact
    def __call__(
        self, obs: Observation, action: Array | None = None, hidden: GRUInputs | None = None
    ) -> tuple[Array, Array | None]:
        """Return the outputs and, given `hidden`, the next state of a GRU before the head."""
        batch = batch_shape(self.observation_space, obs)
        x, categories = self._torso(obs, action, math.prod(batch), one_hot=hidden is not None)
        memory = None
        if hidden is not None:
            before, starts = hidden
            memory = GRU(name="memory")(x, before.reshape(-1, before.shape[-1]), starts.ravel())
            x, memory = jnp.concatenate([x, memory], -1), memory.reshape(*batch, memory.shape[-1])
        x = self._head(x, categories)
        return x.reshape(*batch, x.shape[-1]), memory

    @nn.nowrap
    def _head(self, features: Array, categories: int) -> Array:
        head = heads.dueling if self.dueling else heads.linear
        return head(features, self.outputs, self.output_gain, categories)

    def run(self, params: Params, obs: Observation, action: Array | None = None) -> Array:
        """Return the outputs of a network that has no GRU, as [..., outputs]."""
        outputs: PyTree = self.apply({"params": params}, obs, action)
        return outputs[0]

    def init_params(self, key: Array, *inputs: PyTree, **more: PyTree) -> Params:
        """Return new weights, or explain what is wrong with a user's torso."""
        try:
            variables = self.init(key, *inputs, **more)
            jax.eval_shape(lambda: self.torso and self.apply(variables, *inputs, **more))
        except Exception as error:
            if self.torso is None or isinstance(error, JaxrlError):
                raise
            raise JaxrlError(
                f"network must take a batch of {self.observation_space} and return [batch, "
                f"features], with no dropout or batch statistics. It raised {brief(error)}"
            ) from error
        if others := variables.keys() - {"params"}:
            raise JaxrlError(f"network keeps {', '.join(others)}, but only params are trained.")
        return variables["params"]

    @nn.nowrap
    def _torso(
        self, obs: Observation, action: Array | None, count: int, one_hot: bool
    ) -> tuple[Array, int]:
        """Return features as [count, size] and 0, or else indices as [count] and their number.

        A discrete observation stays an index, which `Linear` takes as it is, for as long as it can.
        """
        space, categories = self.observation_space, 0
        if isinstance(space, Discrete) and self.torso is None and action is None and not one_hot:
            x, categories = sharding.split(obs.reshape(count)), space.n
        else:
            x = self._features(map_parts(lambda s, x: self._floats(s, x, count), space, obs), count)
        if action is not None:
            x = jnp.concatenate([x, action.reshape(count, -1)], -1)
        sizes = self.hidden_sizes if self.torso is None or action is not None else ()
        for layer, size in enumerate(sizes):
            x, categories = self._layer(f"hidden_{layer}", x, size, categories), 0
        return x, categories

    @nn.nowrap
    def _features(self, inputs: Observation, count: int) -> Array:
        """Return one vector for each observation, [count, features]."""
        if self.torso is not None:
            features = self.torso(inputs)
            if not hasattr(features, "shape") or features.shape[:1] != (count,):
                shapes = jax.tree.map(jnp.shape, features)
                raise JaxrlError(f"network must return one array, [batch, features], not {shapes}.")
            return features.reshape(count, -1)
        vectors: list[Array] = []

        def encode(space: Box | Discrete, x: Array) -> None:
            if (reading := images.layout_of(space, self.image_layout)) != "flat":
                is_part = isinstance(self.observation_space, Composite)
                part = f"part_{len(vectors)}_" if is_part else ""
                x = images.channels_last(x, reading)
                for layer, (channels, size, stride) in enumerate(
                    images.convolutions(*x.shape[1:3])
                ):
                    x = x if reading == "cropped" else images.padded(x, size, stride)
                    x = self._layer(f"{part}conv_{layer}", x, channels, window=(size, stride))
            vectors.append(x.reshape(count, math.prod(x.shape[1:])))

        map_parts(encode, self.observation_space, inputs)
        return jnp.concatenate(vectors, -1)

    @nn.nowrap
    def _layer(
        self,
        name: str,
        x: Array,
        size: int,
        categories: int = 0,
        window: tuple[int, int] | None = None,
    ) -> Array:
        x = Linear(size, math.sqrt(2), categories, window, name=name)(x)
        if self.layer_norm:
            x = LayerNorm(name=f"{name}_norm")(x.reshape(-1, size)).reshape(x.shape)
        return getattr(nn, self.activation)(x)

    @nn.nowrap
    def _floats(self, space: Box | Discrete, x: Array, count: int) -> Array:
        """Return a part of an observation with one batch axis. A discrete one becomes one-hot."""
        x = sharding.split(x.reshape(count, *space.shape))
        if isinstance(space, Discrete):
            return nn.one_hot(x, space.n, dtype=jnp.float32)
        is_pixels = x.dtype == jnp.uint8 and images.layout_of(space, self.image_layout) != "flat"
        if not is_pixels:
            return x.astype(jnp.float32)
        return x if self.torso is None else brightness(x)  # A convolution does that in pieces.


class SharedNetwork(Network):
    """An actor and a critic on one torso. The value follows the actor's outputs."""

    @nn.nowrap
    def _head(self, features: Array, categories: int) -> Array:
        return heads.with_value(features, self.outputs, self.output_gain, categories)
