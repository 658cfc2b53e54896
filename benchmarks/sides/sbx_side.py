"""SBX, as its docs run it. Several agents are shared among one process a core."""

import os
import time
from collections.abc import Callable
from typing import Any

from benchmarks.side import Timing
from benchmarks.sides.sb3_side import options_of
from benchmarks.workloads import Workload


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    from joblib.externals import loky

    cores = min(int(os.environ["BENCHMARK_CORES"]), work.agents)

    def train(seed: int) -> Timing:
        seeds = range(seed * work.agents, (seed + 1) * work.agents)
        shares = [seeds[core::cores] for core in range(cores)]
        each = loky.get_reusable_executor(cores, timeout=3600).map if cores > 1 else map
        results = list(each(_in_turn, [work] * cores, shares))
        compiling, training = (max(sum(own[i] for own in row) for row in results) for i in (0, 1))
        return Timing(compiling, training, work.total_steps, [x[2] for row in results for x in row])

    return train


def _in_turn(work: Workload, seeds: range) -> list[tuple[float, float, float]]:
    """Return each agent's seconds of compiling and of training, and its return."""
    from stable_baselines3.common.evaluation import evaluate_policy

    results = []
    for seed in seeds:
        began, model = time.perf_counter(), _create(work, seed)
        model.learn(16)  # Each model compiles in its first updates, so those are not timed.
        ready = time.perf_counter()
        model.learn(work.total_steps, reset_num_timesteps=False)
        seconds = time.perf_counter() - ready
        results.append((ready - began, seconds, evaluate_policy(model, model.get_env(), 4)[0]))
    return results


def _create(work: Workload, seed: int) -> Any:
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    s, name = work.settings, work.env.removeprefix("gymnasium/")
    env, sizes = make_vec_env(name, s["num_envs"], seed * 1000), list(s["hidden_sizes"])
    model = getattr(sbx, work.algorithm.upper())
    return model("MlpPolicy", env, policy_kwargs={"net_arch": sizes}, **options_of(work, seed))
