"""Time jaxrl beside its baselines on the same work: `python -m benchmarks.compare`.

Each side lives in its own process and they take turns, so a machine's drift falls on all alike.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import time
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.workloads import SETS, Workload
from jaxrl.execution import machine

ROOT = Path(__file__).resolve().parent.parent
# What each peer's own environment holds, beside our jax. Rejax needs an older gymnax.
PEERS = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "sbx": ["sbx-rl==0.28.0", "gymnasium[box2d,mujoco]", "joblib"],
    "rltools": ["rltools==2.2.1", "gymnasium", "joblib"],
    "sb3": ["stable-baselines3==2.9.2", "ale-py", "opencv-python-headless"],
}
_LEAST_SECONDS = 3  # Short runs are noisy, so they are repeated for this long.
Answers = list[dict[str, float]]


def peer_python(peer: str) -> Path:
    """Return the Python of a peer's own environment, which is installed on first use."""
    folder = ROOT / f".venv-{peer}-{platform.python_version()}"
    python, stamp = folder / "bin" / "python", folder / "pins.txt"
    shared = [
        f"{d.name}=={d.version}"
        for d in metadata.distributions()
        if d.name in ("jax", "jaxlib", "flax", "optax", "libtpu") or d.name.startswith("jax-cuda")
    ]
    pins = sorted({*PEERS[peer], *(p.replace("-plugin", "-plugin[with-cuda]") for p in shared)})
    if not stamp.exists() or stamp.read_text().split() != pins:
        print(f"Installing {PEERS[peer][0]} in {folder.name}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *pins], check=True)
        stamp.write_text("\n".join(pins))
    return python


def side_command(side: str, work: Workload, peer: str | None) -> list[str]:
    name = side.partition("-")[0]
    python = peer or peer_python(name) if name in PEERS else sys.executable
    return [str(python), "-m", "benchmarks.side", side, json.dumps(work)]


def measure(work: Workload, repeats: int, peer: str | None) -> dict[str, Answers]:
    """Return each side's answers. Sharding needs several agents, and several cores or devices."""
    shards = work.agents > 1 and machine.concurrency() > 1
    answers: dict[str, Answers] = {s: [] for s in work.sides if shards or "sharded" not in s}
    env = os.environ | {
        "BENCHMARK_CORES": str(machine.count_cores()),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "PYTHONWARNINGS": "ignore",  # Rejax's older gymnax draws many.
    }
    with contextlib.ExitStack() as stack:
        processes: dict[str, subprocess.Popen[str]] = {}
        began = math.inf
        for seed in range(10 * repeats):
            if seed >= repeats and time.perf_counter() > began + _LEAST_SECONDS:
                break
            for side, own in answers.items():
                if side not in processes:  # Started in turn, so that no two compile at once.
                    pipes: Any = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                    process = subprocess.Popen(
                        side_command(side, work, peer), cwd=ROOT, env=env, **pipes
                    )
                    processes[side] = stack.enter_context(process)
                own.append(_ask(processes[side], side, seed))
            began = min(began, time.perf_counter())
    return answers


def _ask(process: "subprocess.Popen[str]", side: str, seed: int) -> dict[str, float]:
    assert process.stdin and process.stdout
    print(seed, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"The {side} side failed."))


def report(work: Workload, answers: dict[str, Answers]) -> None:
    solves = work.name == "solve"
    counted = {"solve": "solved", "score": "agents"}.get(work.name)
    rate, unit = f"{counted or 'steps'}_per_second", f" {counted}" if counted else ""
    ours = statistics.median(answer[rate] for answer in answers[work.sides[0]])
    for side, runs in answers.items():
        rates, first = [run[rate] for run in runs], side == work.sides[0]
        median = statistics.median(rates)
        outcome = f"{statistics.mean(run['return'] for run in runs):.1f}"
        if solves:
            outcome += f", {statistics.mean(run['solved'] for run in runs):.1%} solved"
        cells = [
            work.name * first,
            f"{work.agents:,}" * first,
            side,
            f"{_short(median)}{unit}",
            f"{_short(min(rates))} to {_short(max(rates))}",
            "" if first else f"**{ours / median:.2f}×**",
            outcome,
            f"{runs[0]['compile_seconds']:.1f} s",
            f"{runs[-1]['peak_bytes'] / 1e9:.2f} GB",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def _short(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:.2f}M"
    return f"{number / 1e3:.0f}k" if number >= 1e4 else f"{number:,.1f}"


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    chips = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{p} {metadata.version(p)}" for p in ("jaxrl", "jax", "flax", "gymnax"))
    peers = ", ".join(pins[0].replace("==", " ") for pins in PEERS.values())
    return (
        f"{machine.device_name()} ({chips[0] if chips else platform.processor()}); "
        f"Python {platform.python_version()}, {versions}, {peers}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", choices=SETS, default="reference")
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of workloads' names")
    parser.add_argument("--agents", nargs="+", type=int, help="instead of each workload's own")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer-python", "--rejax-python", help="a Python that has the peer already"
    )
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share any GPU.
    print(f"{describe_machine()}. Medians of at least {args.repeats} interleaved runs.\n")
    print("| Work | Agents | Side | Steps/s | Range | Lead | Return | Compile | Memory |")
    print("|---|---|---|---|---|---|---|---|---|")
    chosen = [work for work in SETS[args.set] if work.name.startswith(tuple(args.only))]
    if args.agents:
        named = {work.name: work for work in chosen}.values()
        chosen = [work._replace(agents=agents) for work in named for agents in args.agents]
    for work in chosen:
        report(work, measure(work, args.repeats, args.peer_python))


if __name__ == "__main__":
    main()
