"""The network that every deep method uses: an observation in, a vector out."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import JaxrlError, brief
from jaxrl.core.spaces import Box, Composite, Discrete, ObservationSpace, batch_shape, map_parts
from jaxrl.core.types import Observation, Params, PyTree
from jaxrl.networks import heads, images, sharding
from jaxrl.networks.batch_norm import BatchRenorm
from jaxrl.networks.convolution import brightness
from jaxrl.networks.images import ImageLayout
from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.layers import GRU, Linear, cos_pi
from jaxrl.networks.state import STATE, NetworkState, mode_arguments

Activation = Literal["tanh", "relu", "elu", "gelu", "swish"]
GRUInputs = tuple[Array, Array]  # The hidden state, and whether each observation starts an episode.
_COSINES = 64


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
    atoms: int = 1  # How many of `outputs`, in a row, belong to each action.
    noisy: bool = False  # For the perceptron and the head.
    batch_norm: bool = False  # On the perceptron's input, and after each of its layers.
    dropout: bool = False  # In the perceptron, at the rate that its `NetworkState` holds.

    @nn.compact
    def __call__(
        self, obs: Observation, action: Array | None = None, hidden: GRUInputs | None = None
    ) -> tuple[Array, Array | None]:
        """Return the outputs and, given `hidden`, the next state of a GRU before the head."""
        batch = batch_shape(self.observation_space, obs)
        one_hot = hidden is not None or self.batch_norm
        x, categories = self._encode(obs, action, math.prod(batch), one_hot)
        if self.torso is None or action is not None:
            x, categories = self._perceptron(x, categories, slice(None))
        memory = None
        if hidden is not None:
            before, starts = hidden
            memory = GRU(name="memory")(x, before.reshape(-1, before.shape[-1]), starts.ravel())
            x, memory = jnp.concatenate([x, memory], -1), memory.reshape(*batch, memory.shape[-1])
        x = self._head(x, categories)
        return x.reshape(*batch, x.shape[-1]), memory

    @nn.nowrap
    def _head(self, features: Array, categories: int) -> Array:
        common = features, self.outputs, self.output_gain, categories, self.noisy
        return heads.dueling(*common, self.atoms) if self.dueling else heads.linear(*common)

    @property
    def keeps_state(self) -> bool:
        """Whether its `params` hold a `NetworkState`."""
        own = self.noisy or self.batch_norm or self.dropout
        return own or bool(mode_arguments(self.torso, False))

    def run(self, params: Params, obs: Observation, action: Array | None = None) -> Array:
        """Return the outputs of a network that has no GRU, as [..., outputs]."""
        return self.run_with_memory(params, obs, action)[0]

    def run_with_memory(self, params: Params, *inputs: PyTree, **more: PyTree) -> PyTree:
        """Return all that a call does, in the mode that `params` is in."""
        if STATE not in params:
            return self.apply({"params": params}, *inputs, **more)
        weights = {name: part for name, part in params.items() if name != STATE}
        return params[STATE].apply(self, weights, *inputs, **more)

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
                "features]. Dropout and batch statistics must follow an argument named train. "
                f"It raised {brief(error)}"
            ) from error
        kept = {"params", "batch_stats"} if self.keeps_state else {"params"}
        if others := variables.keys() - kept:
            raise JaxrlError(
                f"network keeps {', '.join(others)}, but only params are trained, and batch_stats "
                "if it takes an argument named train."
            )
        if not self.keeps_state:
            return variables["params"]
        bits = jax.random.bits(jax.random.fold_in(key, 0), (2,), jnp.uint32)
        return {**variables["params"], STATE: NetworkState(variables.get("batch_stats", {}), bits)}

    @property
    def _is_training(self) -> bool:
        return self.has_rng("dropout")

    @nn.nowrap
    def _encode(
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
        return x, categories

    @nn.nowrap
    def _perceptron(self, x: Array, categories: int, layers: slice) -> tuple[Array, int]:
        """Return what some of the hidden layers make of what `_encode` returns, in its form."""
        if self.batch_norm:
            x = BatchRenorm(name="input_batch_norm")(x, self._is_training)
        for layer, size in list(enumerate(self.hidden_sizes))[layers]:
            x, categories = self._layer(f"hidden_{layer}", x, size, categories), 0
            if self.batch_norm:
                x = BatchRenorm(name=f"hidden_{layer}_batch_norm")(x, self._is_training)
        return x, categories

    @nn.nowrap
    def _features(self, inputs: Observation, count: int) -> Array:
        """Return one vector for each observation, [count, features]."""
        if self.torso is not None:
            features = self.torso(inputs, **mode_arguments(self.torso, self._is_training))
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
        noisy = self.noisy and window is None
        x = Linear(size, math.sqrt(2), categories, window, noisy, name=name)(x)
        if self.dropout and self._is_training and window is None:
            kept = 1 - self.get_variable("rates", "dropout")
            uniforms = jax.random.uniform(self.make_rng("dropout"), x.shape, jnp.float32)
            x = jnp.where(uniforms < kept, x / kept, 0)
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


class ImplicitNetwork(Network):
    """IQN's network, which takes quantile levels τ beside the observation (Dabney et al., 2018).

    The first hidden layer's features, or a user's torso's, are multiplied by an embedding of
    cos(πiτ). The other layers and the head then run once for each level.
    """

    @nn.compact
    def __call__(self, obs: Observation, levels: Array) -> tuple[Array, None]:  # type: ignore[override]
        """Return [..., levels, outputs], for `levels` of [levels] or [..., levels]."""
        batch, count = batch_shape(self.observation_space, obs), levels.shape[-1]
        x, categories = self._encode(obs, None, math.prod(batch), not self.hidden_sizes)
        if self.torso is None:
            x, _ = self._perceptron(x, categories, slice(1))
        size = x.shape[-1]
        cosines = cos_pi(levels.reshape(-1, 1) * np.arange(_COSINES, dtype=np.float32))
        embedding = nn.relu(Linear(size, math.sqrt(2), name="levels")(cosines))
        x += 1  # Features of 0, as a constant observation gives, would hide τ for good.
        x = (x[:, None] * embedding.reshape(-1, count, size)).reshape(-1, size)
        if self.torso is None:
            x, _ = self._perceptron(x, 0, slice(1, None))
        return self._head(x, 0).reshape(*batch, count, self.outputs), None
