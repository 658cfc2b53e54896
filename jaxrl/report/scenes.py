"""Drawing one moment of an environment. A scene takes an observation and a state."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from jaxrl.core.errors import JaxrlError
from jaxrl.core.grid import characters
from jaxrl.core.types import EnvState, Keywords
from jaxrl.envs.tasks.textbook import WIND

Scene = Callable[[np.ndarray, EnvState], Image.Image]

_INK, _BODY, _ARM, _GROUND = "#33363d", "#0072b2", "#d55e00", "#dfe3e8"
_CELLS = {"#": _INK, "G": "#009e73", "S": "#cfe5f3", "C": "#8a3b12", "A": "#e69f00", "B": "#cc79a7"}
_CELLS |= {"a": "#f6dba3", "b": "#edd0e1"}
_CHANNELS = np.frombuffer(
    bytes.fromhex("14161a 56b4e9 f0e442 6b6420 d55e00 009e73 cc79a7 e69f00 0072b2 ffffff 999999"),
    np.uint8,
).reshape(-1, 3)
_SIZE = 400  # About the longer side, in pixels.


def scene_of(env: Any) -> tuple[Scene, float]:
    """Return how to draw an environment that stacks no frames, and the seconds for a step."""
    shape: Any = getattr(env.spec.observation_space, "shape", ())
    if (env.name, shape) in _CLASSIC:
        draw, seconds = _CLASSIC[env.name, shape]
        return functools.partial(draw, env.params), seconds
    if getattr(env, "grid", None):
        cells = characters(env.grid)
        background, places = _board(cells), np.argwhere(cells != "#")
        if env.name == "WindyGridworld":
            _draw_wind(background, cells)
        return lambda obs, _: _with_discs(background, cells, [(places[obs], _BODY)]), 0.2
    if env.name.startswith("FrozenLake"):
        cells = np.array(list("S.CG"))[np.asarray(env.env.source.env.desc)]
        background, places = _board(cells), np.argwhere(cells)
        return lambda obs, _: _with_discs(background, cells, [(places[obs], _BODY)]), 0.2
    if env.name.startswith(("FourRooms", "MetaMaze")):
        cells = np.where(env.env.source.env.env_map, ".", "#")
        background = _board(cells)
        return lambda _, s: _with_discs(
            background, cells, [(s[0].goal, _CELLS["G"]), (s[0].pos, _BODY)]
        ), 0.1
    if env.name == "RandomMaze":
        return _random_maze, 0.2
    if len(shape) in (2, 3):
        return _pixels, 0.1
    raise JaxrlError(
        f"{env.name} cannot be drawn. Grid tasks and classic control can, as can any task whose "
        "observation is an image, such as MinAtar's."
    )


def _cell_size(shape: tuple[int, ...]) -> int:
    return int(np.clip(_SIZE // max(shape[:2]), 3, 56))


def _board(cells: np.ndarray) -> Image.Image:
    size = _cell_size(cells.shape)
    image = Image.new("RGB", (cells.shape[1] * size, cells.shape[0] * size))
    pen = ImageDraw.Draw(image)
    for (row, column), cell in np.ndenumerate(cells):
        box = column * size, row * size, (column + 1) * size, (row + 1) * size
        pen.rectangle(box, _CELLS.get(cell, "white"), _GROUND if cell != "#" and size > 8 else None)
    return image


def _draw_wind(board: Image.Image, cells: np.ndarray) -> None:
    """Mark each cell with a chevron for each step that the wind pushes."""
    pen, size = ImageDraw.Draw(board), _cell_size(cells.shape)
    for row, column in np.ndindex(cells.shape):
        for gust in range(WIND[column]):
            tip = np.array([column + 0.5, row + 0.3 + 0.22 * gust])
            points = size * (tip + np.array([(-0.17, 0.17), (0, 0), (0.17, 0.17)]))
            pen.line(points.ravel().tolist(), "#9aa3ad", 2)


def _random_maze(_: np.ndarray, timed: EnvState) -> Image.Image:
    state, _ = timed
    cells = np.pad(np.where(state.walls, "#", "."), 1, constant_values="#")
    cells[*state.goal + 1] = "G"
    return _with_discs(_board(cells), cells, [(state.agent + 1, _BODY)])


def _with_discs(board: Image.Image, cells: np.ndarray, discs: list[Any]) -> Image.Image:
    image, size = board.copy(), _cell_size(cells.shape)
    for (row, column), colour in discs:
        centre = (column + 0.5) * size, (row + 0.5) * size
        ImageDraw.Draw(image).circle(centre, max(0.32 * size, 4), colour, "white")
    return image


def _pixels(obs: np.ndarray, _: object) -> Image.Image:
    """Bytes in three channels are colours. Otherwise each channel has a colour of its own."""
    planes = obs.reshape(*obs.shape[:2], -1)
    if planes.dtype != np.uint8 or planes.shape[2] != 3:
        top = np.abs(planes.astype(float)).argmax(-1)  # The first, as the player usually is.
        strength = np.abs(planes.astype(float)).max(-1, keepdims=True)
        strength /= max(strength.max(), 1)
        lit = _CHANNELS[1 + top % (len(_CHANNELS) - 1)]
        planes = (strength * lit + (1 - strength) * _CHANNELS[0]).astype(np.uint8)
    size = _cell_size(planes.shape)
    return Image.fromarray(planes.repeat(size, 0).repeat(size, 1))


class _Sketch:
    """A canvas in the task's own units, with y upward. It is drawn large, then smoothed."""

    def __init__(self, left: float, right: float, bottom: float, top: float) -> None:
        self._scale, self._corner = 2 * _SIZE / max(right - left, top - bottom), (left, top)
        width, height = self._pixel((right, bottom))
        self._image = Image.new("RGB", (round(width), round(height)), "white")
        self._pen = ImageDraw.Draw(self._image)

    def line(self, points: Any, colour: str, width: int) -> "_Sketch":
        self._pen.line([self._pixel(point) for point in points], colour, 2 * width, "curve")
        return self

    def disc(self, centre: ArrayLike, colour: str, radius: int) -> "_Sketch":
        self._pen.circle(self._pixel(centre), 2 * radius, colour)
        return self

    def rod(self, start: ArrayLike, end: ArrayLike, colour: str) -> "_Sketch":
        return self.line([start, end], colour, 10).disc(end, colour, 5).disc(start, _INK, 5)

    def done(self) -> Image.Image:
        return self._image.reduce(2)

    def _pixel(self, point: Any) -> tuple[float, float]:
        (x, y), (left, top) = np.nan_to_num(np.clip(point, -1e3, 1e3)), self._corner
        return (x - left) * self._scale, (top - y) * self._scale


def _cart_pole(params: Keywords, obs: np.ndarray, _: object) -> Image.Image:
    x, angle, pole = obs[0], obs[2], 2 * float(params["length"])
    edge = float(params["x_threshold"]) + 0.4
    sketch = _Sketch(-edge, edge, -0.5, pole + 0.5).line([(-edge, 0), (edge, 0)], _GROUND, 3)
    sketch.line([(x - 0.3, 0), (x + 0.3, 0)], _BODY, 22)
    return sketch.rod((x, 0), (x + pole * np.sin(angle), pole * np.cos(angle)), _ARM).done()


def _pendulum(params: Keywords, obs: np.ndarray, _: object) -> Image.Image:
    return _Sketch(-1.8, 1.8, -1.25, 1.25).rod((0, 0), (-obs[1], obs[0]), _ARM).done()


def _acrobot(params: Keywords, obs: np.ndarray, _: object) -> Image.Image:
    first, second = np.arctan2(obs[[1, 3]], obs[[0, 2]]).cumsum()
    elbow = np.array([np.sin(first), -np.cos(first)])
    tip = elbow + np.array([np.sin(second), -np.cos(second)])
    sketch = _Sketch(-2.6, 2.6, -2.2, 2.2).line([(-2.6, 1), (2.6, 1)], _CELLS["G"], 1)
    return sketch.rod((0, 0), elbow, _BODY).rod(elbow, tip, _ARM).done()


def _mountain_car(params: Keywords, obs: np.ndarray, _: object) -> Image.Image:
    def above(x: Any, height: float) -> np.ndarray:
        return np.stack([x, 0.35 * np.sin(3 * x) + height], -1)

    left, right, goal = (float(params[f"{end}_position"]) for end in ("min", "max", "goal"))
    sketch = _Sketch(left - 0.08, right + 0.08, -0.45, 0.6)
    sketch.line(above(np.linspace(left, right, 80), 0), _INK, 2)
    sketch.line([above(goal, 0), above(goal, 0.18)], _CELLS["G"], 4)
    slope = np.arctan(1.05 * np.cos(3 * obs[0]))
    return sketch.disc(
        above(obs[0], 0) + 0.055 * np.array([-np.sin(slope), np.cos(slope)]), _BODY, 10
    ).done()


_CLASSIC = {
    ("CartPole-v1", (4,)): (_cart_pole, 0.02),
    ("Pendulum-v1", (3,)): (_pendulum, 0.05),
    ("Acrobot-v1", (6,)): (_acrobot, 0.07),
    ("MountainCar-v0", (2,)): (_mountain_car, 0.03),
    ("MountainCarContinuous-v0", (2,)): (_mountain_car, 0.03),
}
