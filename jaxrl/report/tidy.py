"""Results as CSV, with a row for each agent."""

import csv
import io
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from jaxrl.core.files import write_atomically
from jaxrl.core.types import FilePath
from jaxrl.core.values import show
from jaxrl.report.series import Series

SIGNATURE = b"run,algorithm,env,agent,"


def write(path: FilePath, runs: Mapping[str, Sequence[Series]]) -> None:
    """Write the agents of some named runs. A cell that has no value is empty."""
    swept = list({name: None for run in runs.values() for name in run[0].point})
    text = io.StringIO()
    table = csv.writer(text)
    outcome = ["seed", "seed_index", "steps", "return", "solved", "diverged_at"]
    table.writerow(map(_cell, ["run", "algorithm", "env", "agent", *swept, *outcome]))
    for name, run in runs.items():
        agents = itertools.count()
        for series in run:
            source = [_cell(value) for value in (name, series.algorithm, series.env)]
            point, solved = [_cell(series.point.get(name, "")) for name in swept], series.solved
            for i, (score, step) in enumerate(zip(series.returns, series.diverged_at, strict=True)):
                result = [
                    "" if np.isnan(score) else score,
                    "" if solved is None else int(solved[i]),
                    "" if step < 0 else step,
                ]
                place = series.seed, i, series.steps[-1]
                table.writerow([*source, next(agents), *point, *place, *result])
    write_atomically(path, text.getvalue().encode())


def _cell(value: object) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else show(value)
