"""Score every preset on seeds that tuning never saw: `python -m benchmarks.presets`."""

import argparse

import numpy as np

import jaxrl
from benchmarks.compare import describe_machine
from jaxrl.algorithms import ALGORITHMS
from jaxrl.presets import presets_of

# Presets are tuned with seed 0.
UNSEEN_SEED = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--seeds", type=int, default=256)
    args = parser.parse_args()
    print(f"{describe_machine()}.\n")
    print("| Algorithm | Environment | Steps | Seeds | Solved | Mean return | Training |")
    print("|---|---|---|---|---|---|---|")
    for algorithm in args.only:
        for env in presets_of(algorithm):
            algo, steps, greedy = jaxrl.preset(algorithm, env)
            seeds = min(args.seeds, 8) if "MinAtar" in env else args.seeds  # Images are costly.
            result = jaxrl.run(
                algo, jaxrl.make(env), steps, num_seeds=seeds, seed=UNSEEN_SEED, eval_greedy=greedy
            )
            solved = "" if result.solved is None else f"{result.solved.mean():.1%}"
            print(
                f"| {algorithm} | {env} | {result.steps_per_agent:,} | {seeds} | {solved} | "
                f"{np.mean(result.returns):.1f} | {result.train_seconds:.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
