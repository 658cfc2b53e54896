"""Drawing a MuJoCo model's shapes, flat. MuJoCo's own renderer needs OpenGL."""

from typing import Any

import numpy as np

from jaxrl.envs import drawing


def draw_bodies(
    model: Any, positions: np.ndarray, half: float, is_above: bool, travels: bool
) -> np.ndarray:
    """Return a view `2 × half` metres wide, from the side or above. It follows one that travels."""
    import mujoco

    data = mujoco.MjData(model)
    data.qpos[:] = positions
    mujoco.mj_kinematics(model, data)
    axes = [0, 1] if is_above else [0, 2]
    x, y = data.xpos[1, axes] if travels else model.stat.center[axes]
    y = y if is_above or not travels else 0.55 * half
    canvas = drawing.Canvas(x - half, x + half, y - 0.75 * half, y + 0.75 * half)
    if travels:  # Marks on the ground show the motion.
        for mark in np.arange(np.floor(x - half), x + half, 0.5):
            canvas.line([(mark, 0), (mark + 0.25, 0)], drawing.GROUND, 4)
    for shape in np.argsort(-data.geom_xpos[:, 1], kind="stable"):
        kind, size = mujoco.mjtGeom(model.geom_type[shape]).name, model.geom_size[shape]
        if kind in ("mjGEOM_PLANE", "mjGEOM_HFIELD"):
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
