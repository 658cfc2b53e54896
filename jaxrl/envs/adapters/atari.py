"""Atari games. Rewards and lives are the game's own, except in what the learner is told."""

import functools
from typing import Self

from jax import Array

from jaxrl.core import values
from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.core.protocols import Transition
from jaxrl.core.types import Keywords, PyTree
from jaxrl.envs.adapters.simulator import Simulator, Source
from jaxrl.envs.task import Task
from jaxrl.simulators.processes import Blueprint, pickled

_TIMEOUT = 300
_RANGES = dict(frameskip=(1, 60), img_height=(5, 210), img_width=(5, 160), noop_max=(0, 1000))


class Atari(Simulator):
    suite = "ale"
    frame_stack = 4  # What `make` stacks, unless it is told otherwise.

    @classmethod
    def names(cls) -> list[str]:
        return list(_roms())

    @classmethod
    def make(cls, task: str, keywords: Keywords) -> Task:
        return Task.create(cls(_source(task).build({})), **keywords)

    def with_params(self, **params: PyTree) -> Self:
        for name, value in params.items():
            if name not in self.default_params:
                raise self.unknown_parameter(name, ["frame_stack"])
            if name in _RANGES:
                params[name] = values.whole(name, value, *_RANGES[name])
            elif isinstance(self.default_params[name], bool):
                params[name] = values.flag(name, value)
            else:
                params[name] = values.real(name, value, 0, 1)
        return super().with_params(**params)

    @property
    def recipe(self) -> Keywords:
        return self.params | {"frame_stack": 1}

    def for_learning(self, batch: Transition, info: dict[str, Array], memory: PyTree) -> Transition:
        if self.params["reward_clipping"]:
            batch = batch._replace(reward=batch.reward.clip(-1, 1))
        if not self.params["episodic_life"]:
            return batch
        if memory is not None:
            raise JaxrlError(
                "episodic_life does not suit a policy with a memory, which lasts a whole game."
            )
        if "life_lost" not in info:
            raise JaxrlError("episodic_life needs life_lost in `info`, and a wrapper dropped it.")
        return batch._replace(terminated=batch.terminated | (info["life_lost"] != 0))


@functools.cache
def _roms() -> dict[str, str]:
    """Return the name of each one-player game's ROM, by the game's name."""
    try:
        import ale_py  # noqa: F401  It registers its games.
    except ImportError:
        raise missing_extra("Atari", "atari") from None
    import gymnasium

    specs = gymnasium.registry.values()
    return {spec.name: spec.kwargs["game"] for spec in specs if spec.namespace == "ALE"}


@functools.cache  # A second object for the same game would be a second key in jit's cache.
def _source(game: str) -> Source:
    from jaxrl.simulators.atari import AtariCopies

    sent = pickled(_roms()[game], None)
    blueprint = Blueprint(f"ale/{game}", AtariCopies, sent, {}, False, _TIMEOUT)
    return Source(blueprint, None, "")
