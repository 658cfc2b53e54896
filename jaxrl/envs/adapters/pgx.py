"""pgx's tasks for one player."""

import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageFont

from jaxrl.core.environment import Outcome
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Discrete, Masked
from jaxrl.core.types import EnvState, Keywords, Observation
from jaxrl.envs import drawing
from jaxrl.envs.adapters.suite import Native, SuiteEnv
from jaxrl.envs.task import LIMIT


class Pgx(SuiteEnv):
    """pgx has no time limits, and a good player could go on for ever, so one is set here."""

    suite, module = "pgx", "pgx"

    @classmethod
    def names(cls) -> list[str]:
        return [
            name for name in cls.library().available_envs() if name.startswith(("2048", "minatar"))
        ]

    @classmethod
    def build(cls, task: str, options: Keywords) -> Native:
        if options:
            raise JaxrlError(f"pgx/{task} has no parameter {', '.join(options)}.")
        return Native(cls.library().make(task), options, {LIMIT: 10_000})

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.native.env.num_actions)

    def native_reset(self, key: Array) -> tuple[EnvState, Observation]:
        state = self.native.env.init(key)
        return state, self._observed(state)

    def native_step(self, state: EnvState, action: Array, key: Array) -> tuple[EnvState, Outcome]:
        state = self.native.env.step(state, action, key)
        return state, Outcome(
            self._observed(state), state.rewards[0], state.terminated, state.truncated
        )

    def _observed(self, state: EnvState) -> Observation:
        """In MinAtar every action is always allowed."""
        is_masked = self.task == "2048"
        return (
            Masked(state.observation, state.legal_action_mask) if is_masked else state.observation
        )

    def render(self, state: EnvState) -> np.ndarray:
        if self.task != "2048":
            return drawing.pixels(state.observation)
        size, font = drawing.SIZE // 4, ImageFont.load_default(28)
        pen = ImageDraw.Draw(image := Image.new("RGB", (4 * size, 4 * size), "white"))
        for (row, column), power in np.ndenumerate(state.observation.argmax(-1)):
            x, y = column * size, row * size
            colour = f"hsl({(200 + 23 * power) % 360}, 65%, 75%)" if power else drawing.GROUND
            pen.rounded_rectangle((x + 3, y + 3, x + size - 3, y + size - 3), 8, colour)
            label = str(2**power) if power else ""
            pen.text((x + size / 2, y + size / 2), label, drawing.INK, font, anchor="mm")
        return np.asarray(image)
