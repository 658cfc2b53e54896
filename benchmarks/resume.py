"""Kill runs at random moments, resume them, and compare the bits: `python -m benchmarks.resume`."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxrl.runs.storage.files import BEST_POLICIES, METRICS, POLICIES, SUMMARY

RUNS = {
    "ppo": "ppo --num-seeds 64 --total-steps 2.5e6",
    "dqn": "dqn --num-seeds 32 --total-steps 2.5e6 --buffer-size 20000",
    "tabular": "sarsa --env Maze --env-param slip=0.1 --num-seeds 512 --total-steps 2.5e6",
    "watched": "ppo --num-seeds 64 --total-steps 1e6 --learning-rate 1e-5 --eval-every 2e4 "
    "--stop-at 450 --eval-env-param gravity=12 --callback builtins:len",
}


def start(flags: str, out: Path) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "jaxrl", "train", *flags.split(), "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def newest_checkpoint(out: Path) -> int:
    numbers = (path.name.partition("-")[2] for path in out.glob("checkpoints/checkpoint-*"))
    return max((int(number) for number in numbers if number.isdigit()), default=0)


def await_checkpoint(process: "subprocess.Popen[str]", out: Path) -> None:
    """Wait until the process has written a new checkpoint, or has ended."""
    before = newest_checkpoint(out)
    while newest_checkpoint(out) <= before and process.poll() is None:
        time.sleep(0.01)


def kill_and_resume(flags: str, out: Path, kills: int, rng: random.Random) -> int:
    """Run to the end through up to `kills` SIGKILLs. Return how many hit an unfinished run."""
    flags, hits = f"{flags} --checkpoint-seconds 0.05", 0
    for _ in range(kills):
        with start(flags, out) as process:
            if hits == 0 or rng.random() < 0.8:  # The rest fall during start-up or restoring.
                await_checkpoint(process, out)
                time.sleep(rng.uniform(0, 0.4))
            else:
                time.sleep(rng.uniform(0, 3))
            process.kill()
        hits += not (out / SUMMARY).exists()
    with start(flags, out) as process:
        _, errors = process.communicate()
    if process.returncode or errors:
        raise RuntimeError(errors)
    return hits


def same_bits(a: Path, b: Path) -> bool:
    names = [name for name in (METRICS, POLICIES, BEST_POLICIES) if (a / name).exists()]
    return bool(names) and all((a / n).read_bytes() == (b / n).read_bytes() for n in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS)
    args = parser.parse_args()
    for name in args.only:
        flags, kills = RUNS[name], args.kills
        with tempfile.TemporaryDirectory() as folder:
            whole, broken = Path(folder, "whole"), Path(folder, "broken")
            start(flags, whole).communicate()
            hits = kill_and_resume(flags, broken, kills, random.Random(0))
            print(f"{name}: killed {hits} times; same bits: {same_bits(whole, broken)}", flush=True)


if __name__ == "__main__":
    main()
