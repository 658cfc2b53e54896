"""Time the planners on a large maze: `python -m benchmarks.planning`."""

import argparse
import random
import resource
import time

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


if __name__ == "__main__":
    main()
