"""Ranked tables and their verdicts, worded once for the terminal and for the page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.core.values import show
from jaxrl.report import stats
from jaxrl.report.series import Series, interval, number

# Parameters of an environment that change what a learner sees, and not how it is scored.
OF_THE_METHOD = "frame_stack", "reward_clipping", "episodic_life"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def ranked_table(series: Sequence[Series], ranking: stats.Ranking, most: int) -> Table:
    """Return the first `most` of some ranked series. A column with nothing to say is left out."""
    named = list(series[0].point) or ["Run"]
    varies = {
        "Seeds": len({len(each.returns) for each in series}) > 1,
        "Steps": len({each.steps[-1] for each in series}) > 1,
        "Solved": any(each.solved_return is not None for each in series),
        "Diverged": any(np.isnan(each.returns).any() for each in series),
    }
    rows, is_fair = [], not _unlike(series)
    worst = "diverged" if series[0].rank_by == "return" else "no score"
    for rank, place in enumerate(ranking.order[:most], 1):
        each, estimate = series[place], stats.Estimate(*(x[place] for x in ranking.estimate))
        facts = {
            "Seeds": f"{len(each.returns):,}",
            "Steps": f"{each.steps[-1]:,}",
            "Solved": "" if each.solved is None else f"{each.solved.mean():.1%}",
            "Diverged": f"{np.isnan(each.returns).sum():,}",
        }
        rows.append(
            [
                f"{rank}*" if ranking.leaders[place] and is_fair else f"{rank}",
                *(list(map(show, each.point.values())) or [each.label]),
                number(estimate.value).replace("diverged", worst),
                interval(estimate, len(each.returns)).replace("diverged", worst),
                *(facts[name] for name in facts if varies[name]),
            ]
        )
    score = "IQM" if series[0].rank_by == "return" else f"IQM of {series[0].rank_by}"
    header = ["Rank", *named, score, "95% interval", *(name for name in varies if varies[name])]
    cut = f"The best {most} of {len(series):,} are shown. " if len(series) > most else ""
    return Table(header, rows, cut + verdict(series, ranking))


def verdict(series: Sequence[Series], ranking: stats.Ranking) -> str:
    """Return whether the data can tell the first from the rest."""
    leaders, top = int(ranking.leaders.sum()), series[ranking.order[0]]
    if ranking.estimate.value[ranking.order[0]] == -np.inf:
        failed = "diverged" if top.rank_by == "return" else "have no score"
        return f"More than a quarter of the agents {failed} in every one, so none can be ranked."
    if difference := _unlike(series):
        return f"These differ in {difference}, so their order does not show which method is better."
    if len(top.returns) < stats.MIN_SEEDS:
        return f"With fewer than {stats.MIN_SEEDS} seeds, the leaders cannot be told apart."
    sure = "at 95% confidence"
    if len(series) > 2:
        sure += f", allowing for {len(series) - 1:,} comparisons"
    if leaders > 1:
        return f"The {leaders:,} leaders, marked *, cannot be told apart {sure}."
    return f"The first, {top.label}, is ahead of every other {sure}."


def budgets_differ(series: Sequence[Series]) -> bool:
    """Return whether they do by more than the rounding to whole iterations usually makes them."""
    steps = [each.steps[-1] for each in series]
    return max(steps) > 1.1 * min(steps)


def _unlike(series: Sequence[Series]) -> str:
    """Return what keeps some series from being compared, if anything does."""
    for name in series[0].point:
        is_of_task = name.startswith("env.") and name[4:] not in OF_THE_METHOD
        is_of_task &= not series[0].shares_task
        if is_of_task and len({show(each.point[name]) for each in series}) > 1:
            return f"their task ({name})"
    return "their budgets" if budgets_differ(series) and not series[0].point else ""
