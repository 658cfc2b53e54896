"""Which observations are images, and the convolutions that they get."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxrl.core.spaces import Box, Discrete, ObservationSpace, map_parts

# "cropped" is how the policies of format 1 read images. They take channels last, and leave out any
# rows and columns that a stride does not reach.
ImageLayout = Literal["auto", "channels-last", "channels-first", "flat", "cropped"]
WORDS = {
    "channels-last": "an image",
    "channels-first": "an image with its channels first",
    "flat": "a flat vector",
    "cropped": "a cropped image",
}


def layout_of(space: Box | Discrete, layout: ImageLayout) -> ImageLayout:
    """Return how one array of an observation is read. "auto" is a guess from its shape.

    >>> [layout_of(Box(shape), "auto") for shape in [(10, 10, 4), (4, 84, 84), (10, 5)]]
    ['channels-last', 'channels-first', 'flat']
    """
    shape = space.shape
    if len(shape) not in (2, 3) or layout == "flat":
        return "flat"
    if layout in ("channels-last", "channels-first"):
        sides = shape[-2:] if layout == "channels-first" else shape[:2]
        return layout if min(sides) >= 3 else "flat"
    starts_small = len(shape) == 3 and max(shape[0], 4) < min(shape[1:])
    if layout == "auto" and starts_small and (shape[0] <= 4 or shape[1] == shape[2]):
        return "channels-first"
    if min(shape[:2]) < (16 if len(shape) == 2 else 5):
        return "flat"
    return "cropped" if layout == "cropped" and _is_cropped(*shape[:2]) else "channels-last"


def layouts(space: ObservationSpace, layout: ImageLayout) -> list[tuple[Box, ImageLayout]]:
    """Return each array that could be an image, and how it is read."""
    found: list[tuple[Box, ImageLayout]] = []
    map_parts(lambda part: found.append((part, layout_of(part, layout))), space)
    return [(part, reading) for part, reading in found if len(part.shape) in (2, 3)]


def plainest(space: ObservationSpace, layout: ImageLayout) -> ImageLayout:
    """Return "auto" if `layout` reads a space as that does, so that equal networks are equal."""
    return "auto" if layouts(space, layout) == layouts(space, "auto") else layout


def statistics_shape(space: Box, layout: ImageLayout) -> tuple[int, ...]:
    """All pixels of a channel share their mean and variance, as they share a convolution."""
    reading = layout_of(space, layout)
    if reading == "channels-first" and len(space.shape) == 3:
        return space.shape[0], 1, 1
    return space.shape if reading == "flat" else space.shape[2:]


def channels_last(images: Array, layout: ImageLayout) -> Array:
    """Return a batch of images as [batch, height, width, channels]."""
    if images.ndim == 3:
        return images[..., None]
    return jnp.moveaxis(images, 1, -1) if layout == "channels-first" else images


def convolutions(height: int, width: int) -> list[tuple[int, int, int]]:
    """Return the channels, kernel size and stride of each layer, for an image of this size."""
    if min(height, width) >= 36:
        return [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # As in the Nature DQN.
    if min(height, width) >= 16:
        return [(16, 4, 2), (32, 3, 2)]
    return [(16, 3, 1)]  # As in MinAtar's DQN.


def padded(images: Array, size: int, stride: int) -> Array:
    """Return images with zeros below and to the right, so that windows reach every pixel."""
    extra = [(0, (size - side) % stride) for side in images.shape[1:3]]
    return jnp.pad(images, [(0, 0), *extra, (0, 0)]) if any(map(any, extra)) else images


def _is_cropped(*sides: int) -> bool:
    for _, size, stride in convolutions(*sides):
        if any((side - size) % stride for side in sides):
            return True
        sides = tuple((side - size) // stride + 1 for side in sides)
    return False
