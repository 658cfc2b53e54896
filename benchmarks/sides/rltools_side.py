"""RLtools, on its own Pendulum in C++. Several agents are shared among one process a core.

It needs a C++ compiler and OpenBLAS. Without BLAS it is ten times slower, so it is not run.
"""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.side import Timing, one_process_a_core
from benchmarks.workloads import Workload

_ENVIRONMENT = """#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
namespace pendulum = rl_tools::rl::environments::pendulum;
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<pendulum::Specification<T, TI>>;
"""
_EPISODES = 8  # Of an agent's score, which Gymnasium's Pendulum gives.


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They would slow it.
        os.environ.pop(name, None)
    built = _compiled(work)  # Processes that did this at once would write the same files.
    train = functools.partial(_train, built.__name__, built.__file__)
    return functools.partial(one_process_a_core, train, work)


def _train(name: str, file: str, work: Workload, seed: int) -> tuple[float, float, float]:
    from rltools.src.load_module import load_module

    module, began = load_module(name, file), time.perf_counter()
    state = module.State(seed)
    while not state.step():
        pass
    return 0.0, time.perf_counter() - began, _score(state, seed)


def _score(state: Any, seed: int) -> float:
    import gymnasium

    env, total = gymnasium.make("Pendulum-v1"), 0.0
    for episode in range(_EPISODES):
        (obs, _), is_over = env.reset(seed=seed * _EPISODES + episode), False
        while not is_over:
            obs, reward, _, is_over, _ = env.step(2 * np.clip(state.action(obs), -1, 1))
            total += float(reward)
    return total / _EPISODES


def _compiled(work: Workload) -> Any:
    import rltools

    folder = Path(tempfile.gettempdir(), "jaxrl-rltools")
    folder.mkdir(exist_ok=True)
    (folder / "environment.h").write_text(_ENVIRONMENT)
    env = dict(path=str(folder), action_dim=1, observation_dim=3)
    build = getattr(rltools, work.algorithm.upper())
    return build(env, force_blas=True, enable_evaluation=False, **_options_of(work))


def _options_of(work: Workload) -> dict[str, Any]:
    """Return what differs from its defaults, which have the networks and the rate."""
    s = work.settings
    if work.algorithm == "sac":
        return dict(STEP_LIMIT=work.total_steps)
    return dict(
        TOTAL_STEP_LIMIT=work.total_steps,
        N_ENVIRONMENTS=s["num_envs"],
        ON_POLICY_RUNNER_STEPS_PER_ENV=s["num_steps"],
        BATCH_SIZE=s["num_envs"] * s["num_steps"] // s["num_minibatches"],
        N_EPOCHS=s["num_epochs"],
        GAMMA=s["gamma"],
        ACTION_ENTROPY_COEFFICIENT=s["entropy_coef"],
        NORMALIZE_OBSERVATIONS=s["normalize_observations"],
        INITIAL_ACTION_STD=2.0,
    )
