"""Time everything around training: `python -m benchmarks.overheads`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from benchmarks.compare import ROOT, describe_machine, side_command
from benchmarks.side import timed
from benchmarks.sides.jaxrl_side import command
from benchmarks.workloads import PPO
from jaxrl.runs.storage.checkpoints import Checkpoints

JAXRL = [sys.executable, "-m", "jaxrl"]


def interleaved(calls: dict[str, Callable[[], Any]], repeats: int) -> list[float]:
    """Print and return each call's median time, having run them in turns."""
    rounds = [[timed(call)[1] for call in calls.values()] for _ in range(repeats)]
    medians = np.median(rounds, 0).tolist()
    for name, seconds in zip(calls, medians, strict=True):
        print(f"| {name} | {seconds:.3g} s |", flush=True)
    return medians


def process(words: list[str], **env: str) -> None:
    subprocess.run(
        words, input=b"0\n", stdout=subprocess.DEVNULL, cwd=ROOT, env=os.environ | env, check=True
    )


def starts(scratch: Path, peer: str | None) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Both sides get cached bytecode, as users do.
    interleaved(
        {
            "`import jax, flax.linen, optax`": lambda: process(
                [sys.executable, "-c", "import jax, flax.linen, optax"]
            ),
            "`from jaxrl import run`": lambda: process(
                [sys.executable, "-c", "from jaxrl import run"]
            ),
            "`jaxrl --help`": lambda: process([*JAXRL, "--help"]),
        },
        9,
    )

    def train(cache: Path) -> None:
        process(
            [*JAXRL, *command(PPO), "--out", tempfile.mkdtemp(dir=scratch)],
            XDG_CACHE_HOME=str(cache),
        )

    rejax = side_command("rejax", PPO, peer)
    train(scratch)
    interleaved(
        {
            "One PPO agent, start to finish, with Rejax": lambda: process(rejax),
            "The same with `jaxrl train`, from a cold cache": lambda: train(
                Path(tempfile.mkdtemp(dir=scratch))
            ),
            "From a warm cache": lambda: train(scratch),
        },
        5,
    )


def afterwards(scratch: Path) -> None:
    algo, steps, _ = jaxrl.preset("ppo", "CartPole-v1")
    env, out = jaxrl.make("CartPole-v1"), scratch / "run"
    result = jaxrl.run(algo, env, steps, num_seeds=1024, out=out)
    policy, key, obs = result.policy(0), jax.random.key(0), np.zeros(4, np.float32)
    print(f"| Evaluating 1,024 agents on 32 episodes each | {result.eval_seconds:.3g} s |")
    interleaved(
        {
            "`evaluate`: one agent, 32 episodes": lambda: jaxrl.evaluate(policy, env, key),
            "`load`: 1,024 agents": lambda: jaxrl.load(out).returns,
            "Their report": lambda: jaxrl.write_report(result, out / "report.html").name,
        },
        3,
    )
    each = min(timeit.repeat(lambda: int(policy.act(obs)), number=1000, repeat=5)) / 1000
    print(f"| One `policy.act` call from Python | {each * 1e6:.0f} µs |")

    with mock.patch.object(
        Checkpoints, "save", autospec=True, side_effect=Checkpoints.save
    ) as save:
        options: Any = dict(num_seeds=1024, out=out, overwrite=True, checkpoint_seconds=1)
        jaxrl.run(algo, env, steps, **options)
        checkpoints, arrays = save.call_args.args
    interleaved({"One checkpoint of those agents": lambda: checkpoints.save(arrays)}, 3)


def watching() -> None:
    """Whole calls of `run` on the main job, once it has compiled."""
    algo, steps, _ = jaxrl.preset("ppo", "CartPole-v1")
    env, seconds = jaxrl.make("CartPole-v1"), []

    def run(**options: Any) -> None:
        result, whole = timed(lambda: jaxrl.run(algo, env, steps, num_seeds=1024, **options))
        seconds.append((whole, result.eval_seconds))

    calls = {
        "Training and scoring 1,024 agents": run,
        "With ten evaluations and a callback": lambda: run(eval_every=steps // 10, callback=len),
    }
    for call in calls.values():
        call()
    interleaved(calls, 11)
    (whole, scoring), (watching, episodes) = np.reshape(seconds[2:], (-1, 2, 2)).transpose(1, 2, 0)
    added = episodes - scoring
    print(f"| Of which the added episodes | {np.median(added):.3g} s |")
    print(
        f"| The rest, as a share of the first | {np.median((watching - added) / whole) - 1:+.1%} |"
    )


def matrix_share() -> None:
    """A step costs a forward pass to act, two for values, and three for each of four epochs."""
    square, product = jnp.ones((2048, 2048), jnp.float32), jax.jit(jnp.matmul)
    algo, env, ratios = jaxrl.PPO(**PPO.settings), jaxrl.make(PPO.env), []
    actor, critic = (2 * (4 * 64 + 64 * 64 + 64 * outputs) for outputs in (2, 1))
    flops = actor + 2 * critic + 4 * 3 * (actor + critic)
    for _ in range(3):
        peak = 2 * 2048**3 / min(timed(product, square, square)[1] for _ in range(10))
        result = jaxrl.run(algo, env, PPO.total_steps, num_seeds=256)
        ratios.append((flops * result.steps_in_all / result.train_seconds / peak, peak))
    share, peak = statistics.median_low(ratios)
    print(
        f"\nPPO's products, {flops:,} FLOP a step, run at {share:.0%} of the "
        f"{peak / 1e9:,.0f} GFLOP/s of one large product."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["starts", "afterwards", "watching", "share"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--peer-python", "--rejax-python", help="a Python that has the peer already"
    )
    args = parser.parse_args()
    print(f"{describe_machine()}.\n\n| What | Time |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        if "starts" in args.only:
            starts(Path(scratch), args.peer_python)
        if "afterwards" in args.only:
            afterwards(Path(scratch))
    if "watching" in args.only:
        watching()
    if "share" in args.only:
        matrix_share()


if __name__ == "__main__":
    main()
