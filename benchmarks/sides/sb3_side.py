"""Stable-Baselines3 on Atari, with its own wrappers set to jaxrl's protocol."""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.side import Timing
from benchmarks.workloads import Workload


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    def train(seed: int) -> Timing:
        model, began = _create(work, seed), time.perf_counter()
        model.learn(work.total_steps)
        seconds = time.perf_counter() - began
        returns = [episode["r"] for episode in model.ep_info_buffer]
        return Timing(0, seconds, work.total_steps, returns or [float("nan")])

    return train


def _create(work: Workload, seed: int) -> Any:
    import ale_py  # noqa: F401  It registers its games.
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    s, name = work.settings, f"ALE/{work.env.removeprefix('ale/')}-v5"
    wrapper = dict(noop_max=0, terminal_on_life_loss=False)
    games = make_atari_env(
        name, s["num_envs"], seed, wrapper_kwargs=wrapper, env_kwargs={"frameskip": 1}
    )
    options = options_of(work, seed)
    if work.algorithm == "dqn":
        options["target_update_interval"] = s["target_period"]
    return getattr(sb3, work.algorithm.upper())("CnnPolicy", VecFrameStack(games, 4), **options)


def options_of(work: Workload, seed: int) -> dict[str, Any]:
    """Return a workload's settings under Stable-Baselines3's names, which SBX shares."""
    s = work.settings
    options = dict(learning_rate=s["learning_rate"], seed=seed)
    if work.algorithm == "ppo":
        size = s["num_envs"] * s["num_steps"] // s["num_minibatches"]
        return options | dict(n_steps=s["num_steps"], n_epochs=s["num_epochs"], batch_size=size)
    options |= {key: s[key] for key in ("batch_size", "buffer_size", "learning_starts")}
    return options | dict(train_freq=s["num_steps"], gradient_steps=s["num_updates"])
