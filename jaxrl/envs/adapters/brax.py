"""Brax's environments."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.environment import Outcome
from jaxrl.core.spaces import Box
from jaxrl.core.types import EnvState, Keywords, Observation
from jaxrl.envs import drawing
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT

_SEEN_FROM_ABOVE = "reacher", "pusher", "swimmer"
_TRAVELLING = "ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "swimmer", "walker2d"
_HALF_VIEW = {"reacher": 0.42}  # In metres.


class Brax(SuiteEnv):
    """A bare Brax environment has no time limit, so its `done` is always a termination."""

    suite, module = "brax", "brax.envs"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.library()._envs)

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # That Brax now recommends MJX.
            return Native(cls.library().get_environment(task, **options), options, {LIMIT: 1000})

    @property
    def action_space(self) -> Box:
        return Box((self.native.env.action_size,), low=-1.0, high=1.0)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        state = self.native.env.reset(key)
        return state, state.obs

    def native_step(self, state: EnvState, action: Array) -> tuple[EnvState, Outcome]:
        copy = jax.tree.map(lambda x: x, state)  # Brax edits the dicts of the state that it gets.
        state = self.native.env.step(copy, action)
        return state, Outcome(state.obs, state.reward, state.done, jnp.bool_(False), state.metrics)

    def render(self, state: EnvState) -> np.ndarray:
        """Draw the model's shapes from the side or from above. MuJoCo's renderer needs OpenGL."""
        import mujoco

        model = self.native.env.sys.mj_model
        data = mujoco.MjData(model)
        data.qpos[:] = state.pipeline_state.q
        mujoco.mj_kinematics(model, data)
        axes = [0, 1] if self.task in _SEEN_FROM_ABOVE else [0, 2]
        half = _HALF_VIEW.get(self.task, 1.6)
        x, y = data.xpos[1, axes] if self.task in _TRAVELLING else model.stat.center[axes]
        y = y if self.task in _SEEN_FROM_ABOVE or self.task not in _TRAVELLING else 0.55 * half
        canvas = drawing.Canvas(x - half, x + half, y - 0.75 * half, y + 0.75 * half)
        if self.task in _TRAVELLING:  # Marks on the ground show the motion.
            for mark in np.arange(np.floor(x - half), x + half, 0.5):
                canvas.line([(mark, 0), (mark + 0.25, 0)], drawing.GROUND, 4)
        for shape in np.argsort(-data.geom_xpos[:, 1], kind="stable"):
            kind, size = mujoco.mjtGeom(model.geom_type[shape]).name, model.geom_size[shape]
            if kind == "mjGEOM_PLANE":
                continue
            length = size[1] if kind in ("mjGEOM_CAPSULE", "mjGEOM_CYLINDER") else 0
            along = length * data.geom_xmat[shape].reshape(3, 3)[axes, 2]
            ends = data.geom_xpos[shape, axes] + np.array([-along, along])
            body = model.geom_bodyid[shape]
            colour = drawing.GROUND if body == 0 else (drawing.ARM, drawing.BODY)[body % 2]
            radius = max(size[0] * canvas.scale, 2)
            canvas.line(ends, colour, 2 * radius)
            canvas.disc(ends[0], colour, radius).disc(ends[1], colour, radius)
        return canvas.frame()

    @property
    def render_fps(self) -> float:
        return 1 / float(self.native.env.dt)
