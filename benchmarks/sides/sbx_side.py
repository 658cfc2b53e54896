"""SBX, as its docs run it. Several agents are shared among one process a core."""

import functools
import time
from collections.abc import Callable
from typing import Any

from benchmarks.side import Timing, one_process_a_core
from benchmarks.sides.sb3_side import options_of
from benchmarks.workloads import Workload


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    return functools.partial(one_process_a_core, _train, work)


def _train(work: Workload, seed: int) -> tuple[float, float, float]:
    from stable_baselines3.common.evaluation import evaluate_policy

    began, model = time.perf_counter(), _create(work, seed)
    model.learn(16)  # Each model compiles in its first updates, so those are not timed.
    ready = time.perf_counter()
    model.learn(work.total_steps, reset_num_timesteps=False)
    seconds = time.perf_counter() - ready
    return ready - began, seconds, evaluate_policy(model, model.get_env(), 4)[0]


def _create(work: Workload, seed: int) -> Any:
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    s, name = work.settings, work.env.removeprefix("gymnasium/")
    env, sizes = make_vec_env(name, s["num_envs"], seed * 1000), list(s["hidden_sizes"])
    model = sbx.CrossQ if work.algorithm == "crossq" else getattr(sbx, work.algorithm.upper())
    return model("MlpPolicy", env, policy_kwargs={"net_arch": sizes}, **options_of(work, seed))
