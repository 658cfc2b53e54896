"""Time and peak memory of large commands: `python -m benchmarks.scaling`."""

import os
import subprocess
import sys
import tempfile

import jaxrl

_DQN = "dqn --buffer-size 100000 --max-memory 2GB"
RUNS = [
    f"{_DQN} --num-seeds 205 --total-steps 1e5",
    f"{_DQN} --num-seeds 2048 --total-steps 1e5 --checkpoint-seconds 15",
    f"{_DQN} --num-seeds 205 --total-steps 1e6",
    "ppo --num-seeds 1024",
    "ppo --num-seeds 10240",
]


def main() -> None:
    print("| `jaxrl train` | Training | Peak memory |\n|---|---|---|")
    for flags in RUNS:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "jaxrl", "train", *flags.split(), "--out", out]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
            seconds = jaxrl.load(out).train_seconds
        print(f"| `{flags}` | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
