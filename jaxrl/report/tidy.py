"""Results as tables: with a row for each agent, or for each agent at each step."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxrl.core.files import write_atomically
from jaxrl.core.types import FilePath, Keywords
from jaxrl.core.values import show
from jaxrl.report.series import Series

SIGNATURE = b"run,algorithm,env,agent,"


def agent_columns(run: Sequence[Series]) -> Iterator[Keywords]:
    """Yield each setting's part of the table of agents. A column is an array, or one value."""
    for place, series in enumerate(run):
        columns = _who(place, series) | {
            "steps": series.steps[-1],
            "return": series.returns,
            "solved": series.solved,
            "diverged_at": series.diverged_at,
        }
        if evals := series.evaluations:
            columns |= {"best_return": evals.best_returns, "stopped_at": evals.stopped_at}
        yield columns | dict(series.info)


def curve_columns(run: Sequence[Series]) -> Iterator[Keywords]:
    """Yield each setting's part of the table of curves. It has NaN where a step has no value."""
    for place, series in enumerate(run):
        curves = {name: (series.steps, curve) for name, curve in series.metrics.items()}
        if evals := series.evaluations:
            curves["eval_return"] = evals.steps, evals.returns
        steps = np.union1d(series.steps, evals.steps if evals else series.steps)
        columns = {
            n: x.repeat(len(steps)) if np.ndim(x) else x for n, x in _who(place, series).items()
        }
        columns["step"] = np.tile(steps, len(series.returns))
        for name, (own_steps, curve) in curves.items():
            spread = np.full((len(curve), len(steps)), np.nan, curve.dtype)
            spread[:, steps.searchsorted(own_steps)] = curve
            columns[f"metric/{name}" if name in columns else name] = spread.ravel()
        yield columns


def _who(place: int, series: Series) -> Keywords:
    seeds = np.arange(len(series.returns))
    return {
        "algorithm": series.algorithm,
        "env": series.env,
        "agent": place * len(seeds) + seeds,
        **{
            n: v if isinstance(v, int | float | str | None) else show(v)
            for n, v in series.point.items()
        },
        "seed": series.seed,
        "seed_index": seeds,
    }


def write(path: FilePath, runs: Mapping[str, Sequence[Series]]) -> None:
    """Write the agents of some named runs as CSV."""
    parts = [{"run": name} | part for name, run in runs.items() for part in agent_columns(run)]
    swept = [name for run in runs.values() for name in run[0].point]
    first = ["run", "algorithm", "env", "agent", *swept]
    header = list(dict.fromkeys([*first, *(name for part in parts for name in part)]))

    def rows(part: Keywords) -> Iterator[tuple[object, ...]]:
        columns = (_cells(name, part.get(name), len(part["agent"])) for name in header)
        return zip(*columns, strict=True)

    write_atomically(path, to_csv(header, (row for part in parts for row in rows(part))))


def _cells(name: str, column: object, count: int) -> Sequence[object]:
    if not isinstance(column, np.ndarray):
        return [column] * count
    if name in ("diverged_at", "stopped_at"):
        return [None if step < 0 else step for step in column]
    return list(column.astype(int) if column.dtype == bool else column)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a table as CSV. A cell that has no value is empty."""
    text = io.StringIO()
    csv.writer(text).writerows([map(_cell, header), *(map(_cell, row) for row in rows)])
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    if value is None or value != value:
        return ""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else show(value)
