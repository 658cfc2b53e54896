"""What tasks draw their frames with: a board of cells, and a canvas in the task's own units."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

INK, BODY, ARM, GROUND, GOAL = "#33363d", "#0072b2", "#d55e00", "#dfe3e8", "#009e73"
SIZE = 400  # About the longer side of a frame, in pixels.
_CELLS = {"#": INK, "G": GOAL, "S": "#cfe5f3", "C": "#8a3b12", "A": "#e69f00", "B": "#cc79a7"}
_CELLS |= {"a": "#f6dba3", "b": "#edd0e1"}
_CHANNELS = np.frombuffer(
    bytes.fromhex("14161a 56b4e9 f0e442 6b6420 d55e00 009e73 cc79a7 e69f00 0072b2 ffffff 999999"),
    np.uint8,
).reshape(-1, 3)


def board(
    cells: np.ndarray, discs: Iterable[tuple[ArrayLike, str]], wind: Iterable[int] = ()
) -> np.ndarray:
    """Return a grid of characters as a frame, with a coloured disc at each (row, column).

    `wind` is the number of chevrons in each column.
    """
    size, kinds = _cell_size(cells.shape), np.unique(cells, return_inverse=True)
    palette = [Image.new("RGB", (1, 1), _CELLS.get(kind, "white")) for kind in kinds[0]]
    colours = np.array([np.asarray(colour)[0, 0] for colour in palette])[kinds[1]]
    image = Image.fromarray(colours.reshape(*cells.shape, 3).repeat(size, 0).repeat(size, 1))
    pen = ImageDraw.Draw(image)
    for row, column in (np.argwhere(cells != "#") * size).tolist() if size > 8 else ():
        pen.rectangle((column, row, column + size, row + size), outline=GROUND)
    for column, strength in enumerate(wind):
        for row, gust in np.ndindex(len(cells), strength):
            tip = np.array([column + 0.5, row + 0.3 + 0.22 * gust])
            points = size * (tip + np.array([(-0.17, 0.17), (0, 0), (0.17, 0.17)]))
            pen.line(points.ravel().tolist(), "#9aa3ad", 2)
    for place, colour in discs:
        centre = (np.asarray(place)[::-1] + 0.5) * size
        pen.circle(centre.tolist(), max(0.32 * size, 4), colour, "white")
    return np.asarray(image)


def pixels(obs: np.ndarray) -> np.ndarray:
    """Return an image observation as a frame.

    Bytes in three channels are colours. Otherwise each channel has a colour of its own.
    """
    planes = obs.reshape(*obs.shape[:2], -1)
    if planes.dtype != np.uint8 or planes.shape[2] != 3:
        top = np.abs(planes.astype(float)).argmax(-1)  # The first, as the player usually is.
        strength = np.abs(planes.astype(float)).max(-1, keepdims=True)
        strength /= max(strength.max(), 1)
        lit = _CHANNELS[1 + top % (len(_CHANNELS) - 1)]
        planes = (strength * lit + (1 - strength) * _CHANNELS[0]).astype(np.uint8)
    size = _cell_size(planes.shape)
    return planes.repeat(size, 0).repeat(size, 1)


class Canvas:
    """A canvas in the task's own units, with y upward. It is drawn large, then smoothed."""

    def __init__(self, left: float, right: float, bottom: float, top: float) -> None:
        self.scale = SIZE / max(right - left, top - bottom)  # Pixels in a unit.
        self._corner = left, top
        width, height = self._pixel((right, bottom))
        self._image = Image.new("RGB", (round(width), round(height)), "white")
        self._pen = ImageDraw.Draw(self._image)

    def line(self, points: Iterable[ArrayLike], colour: str, width: float) -> Self:
        self._pen.line([self._pixel(point) for point in points], colour, round(2 * width), "curve")
        return self

    def disc(self, centre: ArrayLike, colour: str, radius: float) -> Self:
        self._pen.circle(self._pixel(centre), 2 * radius, colour)
        return self

    def rod(self, start: ArrayLike, end: ArrayLike, colour: str) -> Self:
        return self.line([start, end], colour, 10).disc(end, colour, 5).disc(start, INK, 5)

    def frame(self) -> np.ndarray:
        return np.asarray(self._image.reduce(2))

    def _pixel(self, point: ArrayLike) -> tuple[float, float]:
        x, y = np.nan_to_num(np.clip(np.asarray(point, float), -1e3, 1e3))
        return 2 * self.scale * (x - self._corner[0]), 2 * self.scale * (self._corner[1] - y)


def _cell_size(shape: tuple[int, ...]) -> int:
    return int(np.clip(SIZE // max(shape[:2]), 3, 56))
