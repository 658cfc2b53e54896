"""The report: one HTML page with its pictures inside, and no script or link to elsewhere."""

import base64
import itertools
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from jaxrl.report import charts, curves, grid_pictures, stats
from jaxrl.report.figure import MAX_LINES, Figure
from jaxrl.report.grid_maps import GridMap
from jaxrl.report.rankings import Table, budgets_differ, ranked_table
from jaxrl.report.series import Series, View, interval, mean_text, number
from jaxrl.training.points import env_part, label

SIGNATURE = b'<!doctype html>\n<html lang="en" data-generator="jaxrl">'
_MAX_ROWS = 100
_MAX_STRIPS = 25
_MAX_INFO = 12  # Numbers that get charts.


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
    baselines: dict[str, float]  # Mean returns on the task.
    trains_on: str  # Another task than `task`, if it was scored on an `eval_env`.

    @property
    def best(self) -> Series:
        top = self.series[self.ranking.order[0]]
        own = f"{self.label} ({top.label})" if top.point else self.label
        return top._replace(label=own, point={})


class Block(NamedTuple):
    title: str
    note: str = ""
    table: Table | None = None
    figures: Sequence[Figure] = ()
    code: str = ""


def sections(runs: Sequence[Run], view: View) -> list[tuple[str, Iterable[Block]]]:
    """Return headings and their blocks. Runs are compared first, then shown one by one."""
    by_env: dict[str, list[Run]] = {}
    for run in runs:
        by_env.setdefault(run.task, []).append(run)
    return [
        *([("Across tasks", [_overview(runs), *_across(by_env)])] if len(by_env) > 1 else []),
        *(
            (f"Side by side on {env}", _compared(own, view))
            for env, own in by_env.items()
            if own[1:]
        ),
        *((run.name, _one_run(run, view)) for run in runs),
    ]


def render(runs: Sequence[Run], view: View) -> str:
    """Return the page."""
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["svg"] = lambda figure: base64.b64encode(figure.to_bytes("svg")).decode()
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    return templates.from_string(source).render(title=title, sections=sections(runs, view))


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


def _one_run(run: Run, view: View) -> Iterator[Block]:
    ranked = [run.series[place] for place in run.ranking.order]
    yield Block("Summary", table=Table([], [list(row) for row in run.facts]))
    if len(ranked) > 1:
        yield Block("Ranking", table=ranked_table(run.series, run.ranking, _MAX_ROWS))
        if ranked[0].point:
            yield _sweep_maps(run)
    tasks = {label(env_part(each.point) | {"frame_stack": 1}) for each in ranked}
    yield from _curves_and_returns(ranked, view, [run], train_alike=len(tasks) == 1)
    note = "IQMs with 95% bands, without agents that diverged. Colours are as in the curves above."
    names = [
        n for n in curves.metric_names(ranked) if n not in ("episode_return", curves.EVAL_RETURN)
    ]
    if of_info := [name for name in names if name.startswith(("info/", "final_info/"))]:
        shown = [name for name in of_info if name.startswith("info/")][:_MAX_INFO]
        shown += [f"final_{name}" for name in shown]
        text = "info/ is a mean over steps, and final_info/ a mean over the last steps of episodes."
        table = _info_table(ranked[:MAX_LINES])
        yield Block("Numbers from info", text, table, [curves.panels(ranked[:3], shown, view)])
    own = [name for name in names if name not in of_info]
    yield Block("Diagnostics", note, figures=[curves.panels(ranked[:3], own, view)])
    yield _diverged(run.series)
    if run.maps:
        among = " of the best setting" if len(ranked) > 1 else ""
        note = f"Agent {run.mapped_agent:,}, the median{among}."
        yield Block("Values and policy", note, figures=[grid_pictures.figure(run.maps)])
    yield Block("To reproduce it", run.command_note, code=run.command)


def _info_table(ranked: list[Series]) -> Table:
    rows = [[name, *(mean_text(s.info[name]) for s in ranked)] for name in sorted(ranked[0].info)]
    return Table(["Mean in the final evaluation", *(each.label for each in ranked)], rows)


def _compared(runs: list[Run], view: View) -> Iterator[Block]:
    series = [run.best for run in runs]
    if len({each.rank_by for each in series}) > 1:
        series = [each._replace(rank_by="return") for each in series]
    ranking = stats.rank([each.scores for each in series])
    note = "A sweep enters with its best setting, whose score is biased upward by being chosen."
    swept = any(run.series[1:] for run in runs)
    yield Block("Ranking", note if swept else "", ranked_table(series, ranking, _MAX_ROWS))
    ranked, tasks = [series[place] for place in ranking.order], {run.trains_on for run in runs}
    yield from _curves_and_returns(ranked, view, runs, train_alike=len(tasks) == 1)


def _curves_and_returns(
    ranked: list[Series], view: View, runs: list[Run], train_alike: bool
) -> Iterator[Block]:
    title = f"The best {MAX_LINES} of {len(ranked):,}" if len(ranked) > MAX_LINES else None
    baselines, shown = runs[0].baselines, ranked[:MAX_LINES]
    note = "Training episodes, with exploration, so they can lie below the final returns."
    if is_apart := any(run.trains_on != run.task for run in runs):
        note = "Returns on the task of training, which is not the one that agents are scored on."
    figure = curves.curves(
        shown, "episode_return", view, {} if is_apart else baselines, title=title
    )
    yield Block("Learning curves", note, figures=[figure])
    if len(ranked) > 1 and train_alike:
        yield _training_returns(ranked)
    if any(each.evaluations for each in shown):
        note = "Evaluations during training. An agent that has stopped keeps its last score."
        figure = curves.curves(shown, curves.EVAL_RETURN, view, baselines, title=title)
        yield Block("Evaluations", note, figures=[figure])
    rows = [[name, number(score)] for name, score in baselines.items()]
    table = Table(["Baseline", "Mean return"], rows) if rows else None
    figure = charts.final_returns(ranked[:_MAX_STRIPS], baselines)
    yield Block("Final returns", table=table, figures=[figure])
    if len(ranked) > 1:
        leading = {each.label: [each.returns] for each in ranked[:MAX_LINES]}
        yield from _head_to_head(leading, "Final return")


def _training_returns(ranked: list[Series]) -> Block:
    series = [
        each._replace(returns=each.training_returns, rank_by="return", solved_return=None)
        for each in ranked
    ]
    note = (
        "What each agent earned an episode while it learned, exploration included: the mean height "
        "of its learning curve."
    )
    if np.isnan(np.concatenate([s.returns[s.diverged_at < 0] for s in series])).any():
        return Block("Training returns", "Some agents ended no episode in training.")
    table = ranked_table(series, stats.rank([each.returns for each in series]), _MAX_ROWS)
    return Block("Training returns", note, table)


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
    yield from _head_to_head({m: tasks[m] for m in order[:MAX_LINES]}, "Scaled return")


def _sweep_maps(run: Run) -> Block:
    axes = {name: ticks for name, ticks in run.axes.items() if len(ticks) > 1}
    rank_by = run.series[0].rank_by
    score = f"IQM of {'final returns' if rank_by == 'return' else rank_by}"
    if len(axes) < 2:
        figure = charts.marginals([each.point for each in run.series], run.ranking, score)
        return Block(
            "The sweep",
            "Leaders are orange. Bars are 95% intervals. A diverged IQM has no dot.",
            figures=[figure],
        )
    shape, names, figures = [len(ticks) for ticks in axes.values()], list(axes), []
    for pair in itertools.combinations(range(len(axes)), 2):
        rest = tuple(set(range(len(axes))) - set(pair))
        scores, leaders = (
            x.reshape(shape).max(rest) for x in (run.ranking.estimate.value, run.ranking.leaders)
        )
        shown = {names[i]: axes[names[i]] for i in pair}
        figures.append(charts.heat_map(scores, leaders, shown, score))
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
