"""The copies of a simulator that one process holds, by id. Each is reset only when it is told to.

`reset` and `step` yield one result at a time, as a simulator may reuse its arrays for the next.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from jaxrl.simulators.spaces import Actions

Step = tuple[Any, Any, Any, Any, dict[str, Any]]  # What Gymnasium's `step` returns.
ENDLESS = 2**31 - 1


class GymnasiumCopies:
    """Instances of `gymnasium.Env`, from a registered spec, a class or a function."""

    def __init__(self, source: tuple[Any, dict[str, Any]], options: dict[str, Any]) -> None:
        """`source` comes with the specs that the user's process has registered."""
        self.source, self.options = source[0], options
        gymnasium.registry.update(source[1])
        # Gymnasium's own take a Python int, and step a tenth faster with it than with NumPy's.
        creator = getattr(self.source, "entry_point", object)
        self.takes_ints = creator.__module__.startswith("gymnasium.envs.")
        self.envs: dict[int, Any] = {}

    def open(self, ids: list[int], seeds: list[int], filmed: bool = False) -> None:
        for number in ids:
            env = self._build(filmed)
            if not isinstance(env, gymnasium.Env):
                raise TypeError(f"Expected a gymnasium.Env, but got a {type(env).__name__}.")
            if any(env.unwrapped is other.unwrapped for other in self.envs.values()):
                raise ValueError("Each call of the function must return a new simulator.")
            self.envs[number] = env

    def _build(self, filmed: bool) -> Any:
        mode = {"render_mode": "rgb_array"} if filmed else {}
        if isinstance(self.source, gymnasium.envs.registration.EnvSpec):
            takes_mode = "render_mode" in _signature(self.source.entry_point)
            takes_mode |= "rgb_array" in getattr(self.source.entry_point, "metadata", {}).get(
                "render_modes", ()
            )
            options = self.options | (mode if takes_mode else {})
            env = gymnasium.make(self.source, -1, disable_env_checker=True, **options)
        else:
            env = self.source(
                **self.options | (mode if "render_mode" in _signature(self.source) else {})
            )
        if filmed and env.render_mode != "rgb_array":
            env.unwrapped.render_mode = "rgb_array"
        return env

    def reset(self, ids: list[int], seeds: list[int]) -> Iterator[Any]:
        for number, seed in zip(ids, seeds, strict=True):
            start = self.envs[number].reset(seed=seed)
            if type(start) is not tuple or len(start) != 2 or not isinstance(start[1], dict):
                raise TypeError("reset must return (observation, info), as in Gymnasium.")
            yield start[0]

    def step(self, ids: list[int], words: np.ndarray, actions: Actions) -> Iterator[Step]:
        for number, action in zip(ids, actions.each(words, self.takes_ints), strict=True):
            yield self.envs[number].step(action)

    def render(self, number: int) -> np.ndarray | None:
        try:
            return self.envs[number].render()
        except NotImplementedError:
            return None

    def close(self, ids: list[int]) -> None:
        for number in ids:
            self.envs.pop(number).close()

    def facts(self, number: int) -> dict[str, Any]:
        env, source = self.envs[number], self.source
        registered = source if isinstance(source, gymnasium.envs.registration.EnvSpec) else None
        defaults = _signature(getattr(source, "entry_point", source))
        defaults |= registered.kwargs if registered else {}
        limits = []
        for layer in _wrappers(env):
            if type(layer).__name__ in ("NormalizeObservation", "NormalizeReward"):
                raise ValueError(
                    f"{type(layer).__name__} keeps statistics that no evaluation or saved policy "
                    "would have. Leave it out: normalize_observations and normalize_rewards do "
                    "its job, as fields of the algorithm."
                )
            if isinstance(layer, gymnasium.wrappers.TimeLimit):
                limits.append(layer._max_episode_steps)
        return dict(
            name=env.spec.id if env.spec else type(env.unwrapped).__name__,
            observation_space=env.observation_space,
            action_space=env.action_space,
            time_limit=registered.max_episode_steps if registered else min(limits, default=None),
            threshold=registered and registered.reward_threshold,
            frames=_stacked_frames(env),
            fps=env.metadata.get("render_fps"),
            defaults={n: v for n, v in defaults.items() if type(v) in (bool, int, float, str)},
        )


def _signature(function: Any) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(function).parameters.items()}


def _wrappers(env: Any) -> list[Any]:
    return [env, *_wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _stacked_frames(env: Any) -> int:
    """Return the frames in an observation, or 1 if a wrapper may have changed their stack."""
    own = gymnasium.wrappers
    harmless = gymnasium.ActionWrapper, gymnasium.RewardWrapper, own.RecordEpisodeStatistics
    while isinstance(env, (*harmless, own.TimeLimit, own.OrderEnforcing)):
        env = env.env
    return env.stack_size if isinstance(env, own.FrameStackObservation) else 1


class EnvPoolCopies:
    """EnvPool's batches. Those that are opened together share one, and take their seeds then."""

    def __init__(self, source: str, options: dict[str, Any]) -> None:
        import envpool

        self.task, self.options, self.envpool = source, options, envpool
        self.places: dict[int, tuple[Any, int]] = {}

    def open(self, ids: list[int], seeds: list[int], filmed: bool = False) -> None:
        options = self.options | ({"render_mode": "rgb_array"} if filmed else {})
        batch = self.envpool.make_gymnasium(
            self.task,
            num_envs=len(ids),
            num_threads=1,  # There is a process for each core.
            seed=seeds,
            max_episode_steps=ENDLESS,
            **options,
        )
        self.places |= {number: (batch, place) for place, number in enumerate(ids)}

    def _batches(self, ids: list[int]) -> Iterator[tuple[Any, np.ndarray]]:
        for _, run in itertools.groupby((self.places[n] for n in ids), lambda pair: id(pair[0])):
            batches, places = zip(*run, strict=True)
            yield batches[0], np.array(places, np.int32)

    def reset(self, ids: list[int], seeds: list[int]) -> Iterator[Any]:
        for batch, places in self._batches(ids):
            obs, _ = batch.reset(places)
            yield from _rows(obs, len(places))

    def step(self, ids: list[int], words: np.ndarray, actions: Actions) -> Iterator[Step]:
        for batch, places in self._batches(ids):
            (action,), words = actions.batch(words[: len(places)]), words[len(places) :]
            *outcome, info = batch.step(action, places)
            for name in ("env_id", "players", "elapsed_step"):
                del info[name]
            yield from _rows((*outcome, info), len(places))

    def render(self, number: int) -> np.ndarray | None:
        batch, place = self.places[number]
        return batch.render(env_ids=[place])[0]

    def close(self, ids: list[int]) -> None:
        for number in ids:
            del self.places[number]

    def facts(self, number: int) -> dict[str, Any]:
        batch, config = self.places[number][0], self.envpool.make_spec(self.task).config
        return dict(
            name=self.task,
            observation_space=batch.observation_space,
            action_space=batch.action_space,
            time_limit=None if config.max_episode_steps >= ENDLESS else config.max_episode_steps,
            threshold=getattr(config, "reward_threshold", None),
            frames=self.options.get("stack_num", getattr(config, "stack_num", 1)),
            fps=None,
            defaults={},
        )


def _rows(batch: Any, count: int) -> Any:
    """Return the members of a batch of arrays, dicts and tuples, one by one."""
    if not isinstance(batch, dict | tuple):
        return batch
    columns = [_rows(x, count) for x in (batch.values() if isinstance(batch, dict) else batch)]
    rows = list(zip(*columns, strict=True)) if columns else [()] * count
    return [dict(zip(batch, row, strict=True)) for row in rows] if isinstance(batch, dict) else rows


Copies = Callable[[Any, dict[str, Any]], Any]  # One of these classes, or `AtariCopies`.
