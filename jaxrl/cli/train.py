"""Train a population of agents, and store it in a run folder."""

import shlex
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.folders import new_folder
from jaxrl.cli.request import read_request
from jaxrl.cli.tables import print_rows, score_rows
from jaxrl.population import Interrupted, Result, run


def main(argv: Sequence[str]) -> int:
    request = read_request(argv, __doc__)
    options = request.options
    out = options["out"] or new_folder(f"{request.algorithm}-{request.env.name}")
    use_compilation_cache()
    arguments: dict[str, Any] = options | {"out": out}
    try:
        result = run(request.algo, request.env, **arguments)
    except Interrupted as stop:
        words = [word for word in argv if not (stop.begun and word.startswith("--overwrite"))]
        words += [] if options["out"] else ["--out", str(out)]
        print(f"{stop.saved} To go on:\n  jaxrl train {shlex.join(words)}", file=sys.stderr)
        return 128 + stop.signal
    _print_summary(result, "its preset" if request.has_preset else "class defaults (no preset)")
    if result.diverged.all():
        print(
            "error: Every agent diverged: a reward or a weight became NaN or infinite.",
            file=sys.stderr,
        )
        return 1
    return 0


def _print_summary(result: Result, source: str) -> None:
    config, count = result.config, result.returns.size
    rate = count * result.steps_per_agent / result.train_seconds
    print(f"{config['algorithm']} on {config['env']}, from {source}")
    scoring = result.solved_return, config["eval_episodes"], config["eval_greedy"]
    print_rows(
        [
            ("Agents", f"{count:,}, with {result.steps_per_agent:,} steps each"),
            *score_rows(result.returns, *scoring),
            *_divergence_rows(result),
            ("Device", result.device),
            ("Compile", f"{result.compile_seconds:.1f} s"),
            ("Train", f"{result.train_seconds:.1f} s ({rate:,.0f} steps/s)"),
            ("Files", result.out),
        ]
    )


def _divergence_rows(result: Result) -> list[tuple[str, str]]:
    agents = np.flatnonzero(result.diverged)
    listed = [f"agent {i} by step {result.diverged_at.flat[i]:,}" for i in agents[:3]]
    return [("", ", ".join(listed + ["…"] * (len(agents) > 3)))] if listed else []
