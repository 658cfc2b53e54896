"""Time the planners on large mazes and a random MDP: `python -m benchmarks.planning`."""

import argparse
import random
import resource
import time
from typing import Any

import numpy as np

import jaxrl


def perfect_maze(size: int, seed: int = 0) -> str:
    """Return a maze with one path between any two cells, dug depth first, so paths are long."""
    rng, cells, trail = random.Random(seed), [["#"] * size for _ in range(size)], [(1, 1)]
    cells[1][1] = "S"
    while trail:
        r, c = trail[-1]
        near = (r - 2, c), (r + 2, c), (r, c - 2), (r, c + 2)
        fresh = [(y, x) for y, x in near if 0 < y < size and 0 < x < size and cells[y][x] == "#"]
        if fresh:
            y, x = rng.choice(fresh)
            cells[y][x] = cells[(y + r) // 2][(x + c) // 2] = "."
            trail.append((y, x))
        else:
            trail.pop()
    cells[-2][-2] = "G"
    return "\n".join(map("".join, cells))


def serpentine(size: int) -> str:
    """Return the worst case for sweeps: one corridor that winds through every row."""
    gaps = "#" * (size - 1) + ".", "." + "#" * (size - 1)
    rows = ["." * size if r % 2 == 0 else gaps[r // 2 % 2] for r in range(size)]
    return "S" + "\n".join(rows)[1:-1] + "G"


def random_mdp(
    states: int, chances: tuple[float, ...] | None = None, ending: float = 0.0
) -> jaxrl.MDP:
    """Return the worst case for a factorisation: two actions, whose outcomes lead anywhere."""
    rng, shape = np.random.default_rng(0), (states, 2, len(chances) if chances else 3)
    shares = np.broadcast_to(chances, shape) if chances else rng.dirichlet(np.ones(3), shape[:2])
    tables = (
        shares,
        rng.integers(states, size=shape),
        rng.normal(size=shape),
        rng.random(shape) < ending,
    )
    dtypes = "float32", "int32", "float32", "bool"
    arrays: Any = [table.astype(dtype) for table, dtype in zip(tables, dtypes, strict=True)]
    arrays += np.zeros(1, "int32"), np.ones(1, "float32")
    return jaxrl.MDP(*arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=301, help="an odd number")
    size = parser.parse_args().size
    print("| Maze | Shortest path | Value iteration | Policy iteration | Peak memory |")
    print("|---|---|---|---|---|")
    for build in (perfect_maze, serpentine):
        env, seconds = jaxrl.make("Maze", layout=build(size)), []
        for solve in (jaxrl.value_iteration, jaxrl.policy_iteration):
            began = time.perf_counter()
            start_value = solve(env, gamma=1).values[jaxrl.planning.table_of(env).start_states[0]]
            seconds.append(f"{time.perf_counter() - began:.1f} s")
            assert start_value == env.solved_return
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {build.__name__} | {-start_value:,.0f} | {' | '.join(seconds)} | {peak:.2f} GB |")
    print("\n| Random MDP's states | γ | Evaluation | Policy iteration | Value iteration |")
    print("|---|---|---|---|---|")
    for states, gamma in (10_000, 0.9), (100_000, 0.9), (1_000_000, 0.9), (100_000, 0.99):
        mdp, seconds = random_mdp(states), []
        for planner in (jaxrl.policy_evaluation, jaxrl.policy_iteration, jaxrl.value_iteration):
            began = time.perf_counter()
            assert planner(mdp, gamma=gamma).converged
            seconds.append(f"{time.perf_counter() - began:.1f} s")
        print(f"| {states:,} | {gamma} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    main()
