"""Copies of an Atari game, in the Arcade Learning Environment (Bellemare et al., 2013)."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from jaxrl.simulators.copies import ENDLESS, Step
from jaxrl.simulators.spaces import Actions

# As Machado et al. (2018) recommend, under ale-py's names. The last two are for the learner alone.
PROTOCOL = dict(
    repeat_action_probability=0.25,
    frameskip=4,
    img_height=84,
    img_width=84,
    noop_max=0,
    use_fire_reset=False,
    full_action_space=False,
    reward_clipping=True,
    episodic_life=False,
)
_AS_PLAYED = dict(reward_clipping=False, episodic_life=False, max_num_frames_per_episode=ENDLESS)
_SCREEN = dict(grayscale=False, img_height=210, img_width=160)
_HALF_AN_HOUR = 108_000  # In frames.


class AtariCopies:
    """Each is a vector environment of one, as ale-py cannot step a part of a batch.

    A filmed copy has a twin, with the same seed and actions, that shows the screen in colour.
    """

    def __init__(self, source: str, options: dict[str, Any]) -> None:
        self.rom, self.options = source, PROTOCOL | options
        self.consoles: dict[int, list[Any]] = {}
        self.lives: dict[int, int] = {}
        self.screens: dict[int, np.ndarray] = {}

    def open(self, ids: list[int], seeds: list[int], filmed: bool = False) -> None:
        from ale_py.vector_env import AtariVectorEnv

        options: Any = self.options | _AS_PLAYED | dict(num_envs=1, num_threads=1, stack_num=1)
        views = [options, options | _SCREEN] if filmed else [options]
        self.consoles |= {n: [AtariVectorEnv(self.rom, **view) for view in views] for n in ids}

    def reset(self, ids: list[int], seeds: list[int]) -> Iterator[Any]:
        for number, seed in zip(ids, seeds, strict=True):
            first_seed = None if number in self.lives else seed  # A seed loads the game anew.
            starts = [console.reset(seed=first_seed) for console in self.consoles[number]]
            self.screens[number], self.lives[number] = starts[-1][0], starts[0][1]["lives"][0]
            yield starts[0][0][0, 0]

    def step(self, ids: list[int], words: np.ndarray, actions: Actions) -> Iterator[Step]:
        for number, action in zip(ids, words, strict=True):
            steps = [console.step(action.astype(np.int32)) for console in self.consoles[number]]
            obs, reward, terminated, truncated, info = steps[0]
            before, lives = self.lives[number], info["lives"][0]
            self.screens[number], self.lives[number] = steps[-1][0], lives
            info = {"lives": lives, "life_lost": lives < before}
            yield obs[0, 0], reward[0], terminated[0], truncated[0], info

    def render(self, number: int) -> np.ndarray:
        return self.screens[number][0, 0]

    def close(self, ids: list[int]) -> None:
        for number in ids:
            for held in (self.consoles, self.lives, self.screens):
                held.pop(number, None)

    def facts(self, number: int) -> dict[str, Any]:
        console = self.consoles[number][0]
        shape = console.single_observation_space.shape[1:]
        return dict(
            name=self.rom,
            observation_space=gymnasium.spaces.Box(0, 255, shape, np.uint8),
            action_space=console.single_action_space,
            time_limit=_HALF_AN_HOUR // self.options["frameskip"],
            threshold=None,
            fps=60 / self.options["frameskip"],
            defaults=PROTOCOL,
        )
