"""One side of a comparison, in its own process: `python -m benchmarks.side SIDE JSON`.

The JSON is a `Workload`. For each seed on standard input it trains a population, and answers
with a line of JSON.
"""

import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.workloads import SOLVED_RETURN, Workload

# Given a seed, it returns an agent's seconds of compiling and of training, and its return.
TrainOne = Callable[[Workload, int], tuple[float, float, float]]


class Timing(NamedTuple):
    compile_seconds: float
    train_seconds: float
    steps_per_agent: int
    returns: Any  # Each agent's mean greedy return.


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Return what a call gives, and the seconds until that was ready."""
    began = time.perf_counter()
    return jax.block_until_ready(function(*args)), time.perf_counter() - began


def one_process_a_core(train: TrainOne, work: Workload, seed: int) -> Timing:
    """Return the timing of a peer that trains one agent at a time: that of its slowest process."""
    from joblib.externals import loky

    cores = min(int(os.environ["BENCHMARK_CORES"]), work.agents)
    seeds = range(seed * work.agents, (seed + 1) * work.agents)
    shares = [seeds[core::cores] for core in range(cores)]
    each = loky.get_reusable_executor(cores, timeout=3600).map if cores > 1 else map
    results = list(each(lambda share: [train(work, own) for own in share], shares))
    compiling, training = (max(sum(own[i] for own in row) for row in results) for i in (0, 1))
    return Timing(compiling, training, work.total_steps, [x[2] for row in results for x in row])


def main() -> None:
    side, work = sys.argv[1], Workload(*json.loads(sys.argv[2]))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a peer prints is no answer.
    module = importlib.import_module(f"benchmarks.sides.{side.partition('-')[0]}_side")
    train = module.prepare(side, work)
    for line in sys.stdin:
        timing = train(int(line))
        returns = np.ravel(timing.returns)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        answer = {
            "compile_seconds": timing.compile_seconds,
            "steps_per_second": len(returns) * timing.steps_per_agent / timing.train_seconds,
            "agents_per_second": len(returns) / timing.train_seconds,
            "solved_per_second": float((returns >= SOLVED_RETURN).sum() / timing.train_seconds),
            "solved": float((returns >= SOLVED_RETURN).mean()),
            "return": float(returns.mean()),
            "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024),
        }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
