"""What sweeping and tuning cost, and how well they choose: `python -m benchmarks.sweeps`."""

import argparse
import statistics

import numpy as np

import jaxrl
from benchmarks.compare import describe_machine
from jaxrl.report.series import interval, number
from jaxrl.training.points import at_point, label

SEEDS, FRESH_SEED = 32, 1000
GRID = {"learning_rate": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2], "gamma": [0.8, 0.9, 0.97, 0.99, 0.997]}
# The last two have no ceiling at which the best settings tie.
SEARCHES = {
    "CartPole-v1": (jaxrl.preset("ppo", "CartPole-v1").algo, 32_768),
    "Acrobot-v1": (jaxrl.PPO(num_steps=64, num_epochs=2, hidden_sizes=(16,)), 32_768),
    "Pendulum-v1": (jaxrl.PPO(num_steps=64, hidden_sizes=(16, 16), entropy_coef=0), 65_536),
}


def speed(repeats: int) -> None:
    (algo, steps), env = SEARCHES["CartPole-v1"], jaxrl.make("CartPole-v1")
    ratios = []
    for _ in range(repeats):
        plain = jaxrl.run(algo, env, steps, num_seeds=25 * SEEDS)
        swept = jaxrl.run(algo, env, steps, num_seeds=SEEDS, sweep=GRID)
        ratios.append(plain.train_seconds / swept.train_seconds)
    print(
        f"A 5×5×{SEEDS} grid runs at {statistics.median(ratios):.0%} of the speed of {25 * SEEDS} "
        f"plain seeds ({min(ratios):.0%} to {max(ratios):.0%} over {repeats} interleaved runs).\n"
    )


def tuning(seeds: list[int]) -> None:
    print("| Environment | Seed | Grid's best | On fresh seeds | Tuned | On fresh seeds | Steps |")
    print("|---|---|---|---|---|---|---|")
    for name, (algo, steps) in SEARCHES.items():
        env = jaxrl.make(name)
        for seed in seeds:
            grid = jaxrl.run(algo, env, steps, num_seeds=SEEDS, seed=seed, sweep=GRID)
            tuned = jaxrl.tune(algo, env, steps, GRID, num_seeds=SEEDS, seed=seed)
            cells = [name, str(seed)]
            for point in (grid.settings[grid.ranking.order[0]], tuned.best):
                fresh = jaxrl.run(
                    *at_point(algo, env, point), steps, num_seeds=SEEDS, seed=FRESH_SEED
                )
                score = jaxrl.stats.iqm_interval(fresh.returns)
                cells += [label(point), f"{number(score.value)} ({interval(score, SEEDS)})"]
            print(f"| {' | '.join(cells)} | {tuned.steps / tuned.grid_steps:.1%} |", flush=True)


def coverage(trials: int = 10_000) -> None:
    rng = np.random.default_rng(0)
    shapes = {
        "normal": lambda size: rng.normal(size=size),
        "log-normal": lambda size: rng.lognormal(size=size),
        "solved or not": lambda size: rng.normal(400 * (rng.random(size) < 0.6), 20),
        "capped": lambda size: np.minimum(rng.normal(480, 100, size), 500),
    }
    sizes = 6, 7, 8, 15, 16, 32, 128
    print(f"| Returns | {' | '.join(f'{n} seeds' for n in sizes)} |\n|---|{'---|' * len(sizes)}")
    for name, draw in shapes.items():
        truth = jaxrl.stats.iqm(draw(10_000_000))
        found = (jaxrl.stats.iqm_interval(draw((trials, n))) for n in sizes)
        shares = [f"{((low <= truth) & (truth <= high)).mean():.1%}" for _, low, high in found]
        print(f"| {name} | {' | '.join(shares)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["speed", "coverage", "tuning"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    print(f"{describe_machine()}.\n")
    if "speed" in args.only:
        speed(repeats=5)
    if "coverage" in args.only:
        coverage()
    if "tuning" in args.only:
        tuning(args.seeds)


if __name__ == "__main__":
    main()
