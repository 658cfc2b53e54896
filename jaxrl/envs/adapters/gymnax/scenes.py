"""Frames of gymnax's tasks, most of which draw none themselves."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.types import EnvState
from jaxrl.envs.adapters.gymnax.library import EnvParams, GymnaxObject
from jaxrl.envs.drawing import ARM, BODY, GOAL, GROUND, INK, Canvas, board

Scene = Callable[[GymnaxObject, EnvState, EnvParams], np.ndarray]


def scene_of(env: GymnaxObject) -> tuple[Scene | None, float]:
    """Return how to draw an unwrapped environment, if it can be, and its frames a second."""
    for cls in type(env).__mro__:
        if not cls.__module__.startswith("gymnax.") and "render" in vars(cls):
            return _own, 10
        if cls.__module__.startswith("gymnax.") and cls.__name__ in _SCENES:
            return _SCENES[cls.__name__]
    return None, 10


def _own(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    """A user's `render` returns an image or, as gymnax's do, a Matplotlib figure and its axes."""
    drawn = env.render(state, params)
    figure = drawn[0] if isinstance(drawn, tuple) else drawn
    if not hasattr(figure, "canvas"):
        return drawn
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def _cart_pole(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    x, angle, pole = state.x, state.theta, 2 * float(params.length)
    edge = float(params.x_threshold) + 0.4
    canvas = Canvas(-edge, edge, -0.5, pole + 0.5).line([(-edge, 0), (edge, 0)], GROUND, 3)
    canvas.line([(x - 0.3, 0), (x + 0.3, 0)], BODY, 22)
    return canvas.rod((x, 0), (x + pole * np.sin(angle), pole * np.cos(angle)), ARM).frame()


def _pendulum(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    tip = -np.sin(state.theta), np.cos(state.theta)
    return Canvas(-1.8, 1.8, -1.25, 1.25).rod((0, 0), tip, ARM).frame()


def _acrobot(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    first, second = state.joint_angle1, state.joint_angle1 + state.joint_angle2
    elbow = np.array([np.sin(first), -np.cos(first)])
    tip = elbow + np.array([np.sin(second), -np.cos(second)])
    canvas = Canvas(-2.6, 2.6, -2.2, 2.2).line([(-2.6, 1), (2.6, 1)], GOAL, 1)
    return canvas.rod((0, 0), elbow, BODY).rod(elbow, tip, ARM).frame()


def _mountain_car(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    def above(x: ArrayLike, height: float) -> np.ndarray:
        return np.stack([x, 0.35 * np.sin(3 * np.asarray(x)) + height], -1)

    left, right = float(params.min_position), float(params.max_position)
    canvas, goal = Canvas(left - 0.08, right + 0.08, -0.45, 0.6), float(params.goal_position)
    canvas.line(above(np.linspace(left, right, 80), 0), INK, 2)
    canvas.line([above(goal, 0), above(goal, 0.18)], GOAL, 4)
    x = float(np.squeeze(state.position))
    slope = np.arctan(1.05 * np.cos(3 * x))
    centre = above(x, 0) + 0.055 * np.array([-np.sin(slope), np.cos(slope)])
    return canvas.disc(centre, BODY, 10).frame()


def _lake(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    cells = np.array(list("S.CG"))[np.asarray(env.desc)]
    return board(cells, [(divmod(int(state.position), cells.shape[1]), BODY)])


def _rooms(env: GymnaxObject, state: EnvState, params: EnvParams) -> np.ndarray:
    return board(np.where(env.env_map, ".", "#"), [(state.goal, GOAL), (state.pos, BODY)])


_SCENES: dict[str, tuple[Scene, float]] = {
    "CartPole": (_cart_pole, 50),
    "Pendulum": (_pendulum, 20),
    "Acrobot": (_acrobot, 14),
    "MountainCar": (_mountain_car, 33),
    "ContinuousMountainCar": (_mountain_car, 33),
    "FrozenLake": (_lake, 5),
    "FourRooms": (_rooms, 10),
    "MetaMaze": (_rooms, 10),
}
