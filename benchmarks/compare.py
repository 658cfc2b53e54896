"""Time jaxrl beside its baselines on the same work: `python -m benchmarks.compare`.

Each side lives in its own process and they take turns, so a machine's drift falls on all alike.
"""

import argparse
import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from benchmarks.workloads import WORKLOADS
from jaxrl.population import machine

ROOT = Path(__file__).resolve().parent.parent
REJAX = "rejax==0.1.3"
Answers = list[dict[str, float]]


def rejax_python() -> Path:
    """Return the Python of Rejax's own environment. It needs an older gymnax, and gets our jax."""
    folder = ROOT / f".venv-rejax-{platform.python_version()}"
    python, stamp = folder / "bin" / "python", folder / "pins.txt"
    shared = [
        f"{d.name}=={d.version}"
        for d in metadata.distributions()
        if d.name in ("jax", "jaxlib", "flax", "optax", "libtpu") or d.name.startswith("jax-cuda")
    ]
    pins = sorted(
        {REJAX, "gymnax==0.0.9", *(p.replace("-plugin", "-plugin[with-cuda]") for p in shared)}
    )
    if not stamp.exists() or stamp.read_text().split() != pins:
        print(f"Installing {REJAX} in {folder.name}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *pins], check=True)
        stamp.write_text("\n".join(pins))
    return python


def measure(name: str, agents: int, repeats: int, peer: str | None) -> dict[str, Answers]:
    """Return each side's answers. Sharding needs several agents, and several cores or devices."""
    shards = agents > 1 and machine.count_lanes() > 1
    sides = ["jaxrl", *(s for s in WORKLOADS[name].baselines if shards or "sharded" not in s)]
    settings = {"BENCHMARK_CORES": str(machine.count_cores())}
    answers: dict[str, Answers] = {side: [] for side in sides}
    with contextlib.ExitStack() as stack:
        processes: dict[str, subprocess.Popen[str]] = {}
        for seed in range(repeats):
            for side in sides:
                if side not in processes:  # Started in turn, so that no two compile at once.
                    python = peer or rejax_python() if "rejax" in side else sys.executable
                    processes[side] = stack.enter_context(
                        subprocess.Popen(
                            [str(python), "-m", "benchmarks.side", side, name, str(agents)],
                            stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE,
                            text=True,
                            cwd=ROOT,
                            env=os.environ | settings,
                        )
                    )
                answers[side].append(_ask(processes[side], side, seed))
    return answers


def _ask(process: "subprocess.Popen[str]", side: str, seed: int) -> dict[str, float]:
    assert process.stdin and process.stdout
    print(seed, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"The {side} side failed."))


def report(name: str, agents: int, answers: dict[str, Answers]) -> None:
    rate, unit = (
        ("solved_per_second", "solved") if name == "solve" else ("steps_per_second", "steps")
    )
    ours = statistics.median(answer[rate] for answer in answers["jaxrl"])
    for side, runs in answers.items():
        rates = [run[rate] for run in runs]
        median = statistics.median(rates)
        outcome = f"{statistics.mean(run['return'] for run in runs):.1f}"
        if name == "solve":
            outcome += f", {statistics.mean(run['solved'] for run in runs):.1%} solved"
        cells = [
            f"{name}, {agents:,}",
            side,
            f"{_short(median)} {unit}",
            f"{_short(min(rates))} to {_short(max(rates))}",
            "" if side == "jaxrl" else f"**{ours / median:.2f}×**",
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
    return (
        f"{machine.device_name()} ({chips[0] if chips else platform.processor()}); "
        f"Python {platform.python_version()}, {versions}, {REJAX.replace('==', ' ')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--agents", nargs="+", type=int, help="instead of each workload's own")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rejax-python", help="a Python that has Rejax, in place of installing it")
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The sides share any GPU.
    print(f"{describe_machine()}. Medians of {args.repeats} interleaved runs.\n")
    print("| Work, agents | Side | Per second | Range | jaxrl's lead | Return | Compile | Memory |")
    print("|---|---|---|---|---|---|---|---|")
    for name in args.only:
        for agents in args.agents or WORKLOADS[name].agents:
            report(name, agents, measure(name, agents, args.repeats, args.rejax_python))


if __name__ == "__main__":
    main()
