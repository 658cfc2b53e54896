"""Untuned scores on simulators, beside Stable-Baselines3's: `python -m benchmarks.defaults`.

Both sides' policies play the same episodes, in Gymnasium's own loop.
"""

import argparse
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np

CASES = [
    ("PPO", "CartPole-v1", 30_720),
    ("PPO", "Acrobot-v1", 30_720),
    ("DQN", "CartPole-v1", 50_000),
    ("DQN", "Acrobot-v1", 50_000),
    ("SAC", "Pendulum-v1", 6_000),
    ("SAC", "InvertedPendulum-v5", 6_000),
]
FIRST_SEED, EPISODES = 1000, 32


def mean_return(act: Callable[[Any], Any], name: str) -> float:
    env, total = gymnasium.make(name), 0.0
    for episode in range(EPISODES):
        obs, ended = env.reset(seed=episode)[0], False
        while not ended:
            obs, reward, *endings, _ = env.step(np.asarray(act(obs))[()])
            total, ended = total + float(reward), any(endings)
    return total / EPISODES


def ours(algorithm: str, name: str, steps: int, seeds: int) -> list[float]:
    import jaxrl

    algo, env = getattr(jaxrl, algorithm)(), jaxrl.make(f"gymnasium/{name}")
    result = jaxrl.run(algo, env, steps, num_seeds=seeds, seed=FIRST_SEED, eval_episodes=1)
    return [mean_return(result.policy(agent).act, name) for agent in range(seeds)]


def theirs(algorithm: str, name: str, steps: int, seed: int) -> float:
    import stable_baselines3

    model = getattr(stable_baselines3, algorithm)("MlpPolicy", name, seed=seed).learn(steps)
    return mean_return(lambda obs: model.predict(obs, deterministic=True)[0], name)


def main() -> None:
    from benchmarks.compare import ROOT, peer_python

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has Stable-Baselines3 already")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["PPO", "DQN", "SAC"])
    args = parser.parse_args()
    cases = [case for case in CASES if case[0] in args.only]
    python = args.peer_python or peer_python("sbx")

    def in_peer(*arguments: object) -> float:
        code = f"from benchmarks.defaults import theirs; print(theirs{arguments})"
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        return float(subprocess.check_output([python, "-c", code], cwd=ROOT, env=env).split()[-1])

    print("| Algorithm | Task | Steps | jaxrl | Stable-Baselines3 |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
        jobs = {case: [pool.submit(in_peer, *case, seed) for seed in seeds] for case in cases}
        for case, own in jobs.items():
            sides = ours(*case, args.seeds), [job.result() for job in own]
            cells = (f"{np.mean(x):.1f} ({min(x):.0f} to {max(x):.0f})" for x in sides)
            print(f"| {case[0]} | {case[1]} | {case[2]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
