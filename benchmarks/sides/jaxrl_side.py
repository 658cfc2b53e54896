"""jaxrl, through `run`."""

from collections.abc import Callable

import jaxrl
from benchmarks.side import Timing
from benchmarks.workloads import EVAL_EPISODES, Workload
from jaxrl.algorithms import ALGORITHMS


def prepare(side: str, name: str, work: Workload, agents: int) -> Callable[[int], Timing]:
    env = jaxrl.make(work.env)
    algo, steps = ALGORITHMS[work.algorithm](**work.settings), work.total_steps
    if name == "solve":
        algo, steps, _ = jaxrl.preset(work.algorithm, work.env)

    def train(seed: int) -> Timing:
        result = jaxrl.run(
            algo, env, steps, num_seeds=agents, seed=seed, eval_episodes=EVAL_EPISODES
        )
        seconds = result.compile_seconds, result.train_seconds
        return Timing(*seconds, result.steps_per_agent, result.returns)

    return train
