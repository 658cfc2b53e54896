"""Find the best of many settings cheaply, score it afresh, and write it as a config."""

import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from jaxrl.cli.folders import check_replaceable
from jaxrl.cli.launch import launch, status
from jaxrl.cli.recipes import CODE, settings_of
from jaxrl.cli.request import read_request
from jaxrl.cli.tables import closing_rows, heading, print_rows, print_table
from jaxrl.core.files import read_text, write_atomically
from jaxrl.population import tune
from jaxrl.population.result import span
from jaxrl.population.sweep import label
from jaxrl.population.tuning import BEST_CONFIG, best_first
from jaxrl.report.rankings import Table
from jaxrl.report.series import number


def main(argv: Sequence[str]) -> int:
    request = read_request("tune", argv, __doc__)
    tuned = launch(tune, request, ["tune", *argv])
    result, rows = tuned.result, []
    for count, rung in enumerate(tuned.rungs, 1):
        top, (settings, seeds) = best_first(rung)[0], rung.returns.shape
        leader = number(rung.ranking.estimate.value[top]), label(rung.settings[top])
        rows.append(
            [f"{count}", f"{settings:,}", f"{seeds:,}", span(rung.steps_per_agent), *leader]
        )
    print(heading(result, request.has_preset))
    share = f"{tuned.steps / tuned.grid_steps:.0%} of a full sweep's {tuned.grid_steps:,}"
    note = f"Tuning took {tuned.steps:,} steps, the run below included: {share}."
    print_table(Table(["Rung", "Settings", "Seeds", "Steps", "Best IQM", "At"], rows, note))
    print(f"\nThe winner, {label(tuned.best)}, on fresh seeds")
    print_rows(closing_rows(result))

    if result.save_error:
        return status([result])
    assert result.out
    file, settings = result.out.with_name(BEST_CONFIG), settings_of(result.config)
    # The seed is left to whoever uses the config.
    settings = {n: v for n, v in settings.items() if n != "seed"}
    typed = {name: text for name, text in request.typed.items() if name not in tuned.best}
    settings |= {name: typed[name] for name in ("env", "initial_policy", *CODE) if name in typed}
    text = tomli_w.dumps(settings).encode()
    if not (result.loaded and _holds_less(file, settings)):
        check_replaceable(file, text, request.options["overwrite"], whole=True)
        write_atomically(file, text)
    print(f"\nTo train it:\n  jaxrl train --config {shlex.quote(str(file))}")
    return status([result])


def _holds_less(file: Path, settings: dict[str, Any]) -> bool:
    """Return whether a file is this config, but for any settings that are newer than it is."""
    try:
        stored = tomllib.loads(read_text(file))
    except ValueError:
        return False
    return "algorithm" in stored and all(settings.get(n) == value for n, value in stored.items())
