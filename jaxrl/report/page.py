"""The report: one HTML page with its pictures inside, and no script or link to elsewhere."""

import base64
import itertools
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from jaxrl.report import charts, grid_pictures, stats
from jaxrl.report.figure import Figure
from jaxrl.report.grid_maps import GridMap
from jaxrl.report.rankings import Table, budgets_differ, ranked_table
from jaxrl.report.series import Series, interval, number

SIGNATURE = b'<!doctype html>\n<html lang="en" data-generator="jaxrl">'
_MAX_ROWS = 100
_MAX_STRIPS = 25


class Run(NamedTuple):
    """All that the page shows of one run folder."""

    name: str
    label: str  # Tells it from other runs on its environment, and matches it across environments.
    task: str  # The environment, with any parameters that make it another.
    series: list[Series]
    ranking: stats.Ranking
    axes: dict[str, list[Any]]  # A grid's. Empty for a list of points.
    facts: list[tuple[str, str]]
    command: str
    command_note: str
    maps: list[GridMap]
    mapped_agent: int

    @property
    def best(self) -> Series:
        top = self.series[self.ranking.order[0]]
        label = f"{self.label} ({top.label})" if top.point else self.label
        return top._replace(label=label, point={})


class Block(NamedTuple):
    title: str
    note: str = ""
    table: Table | None = None
    figures: Sequence[Figure] = ()
    code: str = ""


def render(runs: Sequence[Run]) -> str:
    """Return the page. Several runs are compared first, and then shown one by one."""
    by_env: dict[str, list[Run]] = {}
    for run in runs:
        by_env.setdefault(run.task, []).append(run)
    sections: list[tuple[str, Any]] = [
        *([("Across tasks", [_overview(runs), *_across(by_env)])] if len(by_env) > 1 else []),
        *((f"Side by side on {env}", _compared(some)) for env, some in by_env.items() if some[1:]),
        *((run.name, _one_run(run)) for run in runs),
    ]
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["svg"] = lambda figure: base64.b64encode(figure.to_bytes("svg")).decode()
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    return templates.from_string(source).render(title=title, sections=sections)


def _overview(runs: Sequence[Run]) -> Block:
    estimates = (stats.iqm_interval(run.best.returns) for run in runs)
    rows = [
        [
            run.task,
            run.best.label,
            f"{len(run.best.returns):,}",
            number(own.value),
            interval(own, len(run.best.returns)),
        ]
        for run, own in zip(runs, estimates, strict=True)
    ]
    note = "Returns on different tasks are not ranked against each other."
    return Block("Every run", note, Table(["Task", "Run", "Seeds", "IQM", "95% interval"], rows))


def _one_run(run: Run) -> Iterator[Block]:
    ranked = [run.series[place] for place in run.ranking.order]
    yield Block("Summary", table=Table([], [list(row) for row in run.facts]))
    if len(ranked) > 1:
        yield Block("Ranking", table=ranked_table(run.series, run.ranking, _MAX_ROWS))
        if ranked[0].point:
            yield _sweep_maps(run)
    yield from _curves_and_returns(ranked)
    note = "IQMs with 95% bands, without agents that diverged. Colours are as in the curves above."
    yield Block("Diagnostics", note, figures=[charts.diagnostics(ranked[:3])])
    yield _diverged(run.series)
    if run.maps:
        among = " of the best setting" if len(ranked) > 1 else ""
        note = f"Agent {run.mapped_agent:,}, the median{among}."
        yield Block("Values and policy", note, figures=[grid_pictures.figure(run.maps)])
    yield Block("To reproduce it", run.command_note, code=run.command)


def _compared(runs: list[Run]) -> Iterator[Block]:
    series = [run.best for run in runs]
    ranking = stats.rank([each.returns for each in series])
    note = "A sweep enters with its best setting, whose score is biased upward by being chosen."
    swept = any(run.series[1:] for run in runs)
    yield Block("Ranking", note if swept else "", ranked_table(series, ranking, _MAX_ROWS))
    yield from _curves_and_returns([series[place] for place in ranking.order])


def _curves_and_returns(ranked: list[Series]) -> Iterator[Block]:
    note = "Training episodes, with exploration, so they can lie below the final returns."
    yield Block("Learning curves", note, figures=[charts.curves(ranked, "episode_return")])
    yield Block("Final returns", figures=[charts.final_returns(ranked[:_MAX_STRIPS])])
    if len(ranked) > 1:
        leading = {each.label: [each.returns] for each in ranked[: charts.MAX_LINES]}
        yield from _head_to_head(leading, "Final return")


def _head_to_head(methods: dict[str, list[np.ndarray]], score: str) -> Iterator[Block]:
    """Compare the first method with each of the others."""
    (first, ours), *others = methods.items()
    if any(np.isfinite(task).any() for tasks in methods.values() for task in tasks):
        yield Block("Performance profiles", figures=[charts.profiles(methods, score)])
    seeds = min(len(task) for tasks in methods.values() for task in tasks)
    chances = [(name, stats.probability_of_improvement(ours, theirs)) for name, theirs in others]
    rows = [
        [name, f"{chance.value:.2f}", interval(chance, seeds, "{:.2f}".format)]
        for name, chance in chances
    ]
    note = f"The chance that an agent of the first ({first}) beats one of another. Ties count half."
    yield Block("Probability of improvement", note, Table(["Over", "Chance", "95% interval"], rows))


def _across(by_env: dict[str, list[Run]]) -> Iterator[Block]:
    """Compare methods on the largest set of environments that two of them share."""
    scores: dict[str, dict[str, np.ndarray]] = {}
    for env, runs in by_env.items():
        everyone = np.concatenate([run.best.returns for run in runs]).astype(float)
        if not np.isnan(everyone).all():
            low, high = np.nanmin(everyone), np.nanmax(everyone)
            for run in runs:
                share = 1 - (high - run.best.returns) / (high - low or 1)
                scores.setdefault(run.label, {})[env] = share
    shared = [sorted(a.keys() & b.keys()) for a, b in itertools.combinations(scores.values(), 2)]
    if len(envs := max(shared, key=len, default=[])) < 2:
        return
    tasks = {m: [own[env] for env in envs] for m, own in scores.items() if own.keys() >= {*envs}}
    totals = {method: stats.aggregate_iqm(own) for method, own in tasks.items()}
    order = sorted(totals, key=lambda method: -totals[method].value)
    rows = [
        [
            method,
            number(totals[method].value),
            interval(totals[method], min(map(len, tasks[method]))),
        ]
        for method in order
    ]
    note = (
        f"On {', '.join(envs)}. On each, returns are scaled so that its worst agent in this report "
        "scores 0 and its best 1. Seeds are resampled within each environment."
    )
    unequal = [env for env in envs if budgets_differ([run.best for run in by_env[env]])]
    note += (
        f" Budgets differ on {', '.join(unequal)}, which favours the longer runs."
        if unequal
        else ""
    )
    yield Block("Aggregate IQM", note, Table(["Method", "IQM", "95% interval"], rows))
    yield from _head_to_head({m: tasks[m] for m in order[: charts.MAX_LINES]}, "Scaled return")


def _sweep_maps(run: Run) -> Block:
    axes = {name: ticks for name, ticks in run.axes.items() if len(ticks) > 1}
    if len(axes) < 2:
        figure = charts.marginals([each.point for each in run.series], run.ranking)
        return Block(
            "The sweep",
            "Leaders are orange. Bars are 95% intervals. A diverged IQM has no dot.",
            figures=[figure],
        )
    shape, names, figures = [len(ticks) for ticks in axes.values()], list(axes), []
    for pair in itertools.combinations(range(len(axes)), 2):
        rest = tuple(set(range(len(axes))) - set(pair))
        maps = (
            x.reshape(shape).max(rest) for x in (run.ranking.estimate.value, run.ranking.leaders)
        )
        figures.append(charts.heat_map(*maps, axes={names[i]: axes[names[i]] for i in pair}))  # type: ignore[misc]
    note = "Leaders are framed."
    if len(axes) > 2:
        note += " A cell is the best over the other names."
    return Block("The sweep", note, figures=figures)


def _diverged(series: list[Series]) -> Block:
    steps, seeds = np.concatenate([each.diverged_at for each in series]), len(series[0].returns)
    agents = np.flatnonzero(steps >= 0)
    if not len(agents):
        return Block("Diverged agents", "None.")
    rows = [[f"{i:,}", series[i // seeds].label, f"{steps[i]:,}"] for i in agents[:_MAX_ROWS]]
    note = (
        f"{len(agents):,} of {len(steps):,} met a NaN or an infinity. Each counts as worse than "
        "any other agent."
    )
    if len(agents) > _MAX_ROWS:
        note += f" The first {_MAX_ROWS} are listed."
    return Block("Diverged agents", note, Table(["Agent", "Setting", "By step"], rows))
