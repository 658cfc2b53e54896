"""A run summed up as labelled rows, worded once for the terminal and for the report."""

import numpy as np

from jaxrl.report import stats
from jaxrl.report.series import interval, number, reached
from jaxrl.runs.result import Result, span


def result_rows(result: Result) -> list[tuple[str, str]]:
    """Return the rows that sum up a run. A sweep's returns are left to its ranking."""
    config, settings = result.config, len(result.settings)
    scoring = result.solved_return, config["eval_episodes"], config["eval_greedy"]
    scores, agents = score_rows(result.returns, *scoring), f"{result.returns.size:,}"
    if settings > 1:
        scores = scores[:1]
        agents += f" ({settings:,} settings × {config['num_seeds']:,} seeds)"
    elif failed := np.flatnonzero(result.diverged)[:4].tolist():
        listed = [f"agent {i} by step {result.diverged_at.flat[i]:,}" for i in failed[:3]]
        scores.append(("", ", ".join([*listed, "…"] if len(failed) > 3 else listed)))
    compilations = f", for {len(result.stacks):,} groups of settings" if result.stacks[1:] else ""
    rate = result.steps_in_all / result.train_seconds
    return [
        ("Agents", f"{agents}, with {span(result.steps_per_agent)} steps each"),
        *(
            [("Reads", f"{'; '.join(config['images'])} (see --image-layout)")]
            if config["images"]
            else []
        ),
        *scores,
        ("Device", result.device),
        ("Compile", f"{result.compile_seconds:.1f} s{compilations}"),
        ("Train", f"{result.train_seconds:.1f} s ({rate:,.0f} steps/s)"),
    ]


def score_rows(
    returns: np.ndarray, solved_return: float | None, episodes: int, greedy: bool
) -> list[tuple[str, str]]:
    """Return the rows that sum up agents' mean returns. A NaN is an agent that diverged."""
    healthy, count = returns[~np.isnan(returns)], returns.size
    rows = [("Scored on", f"{episodes} {'greedy' if greedy else 'sampled'} episodes an agent")]
    if healthy.size:
        spread = (
            f" ± {healthy.std(ddof=1):.4g} (mean ± s.d.)   min {healthy.min():.4g}   "
            f"median {np.median(healthy):.4g}   max {healthy.max():.4g}"
            if healthy.size > 1
            else ""
        )
        rows.append(("Return", f"{healthy.mean():.4g}{spread}"))
    if healthy.size and count >= stats.MIN_SEEDS:
        estimate = stats.iqm_interval(returns.ravel())
        bounds = interval(estimate, count)
        bounds = f"no interval: {bounds}" if np.isnan(estimate.low) else f"95% interval {bounds}"
        rows.append(("IQM", f"{number(estimate.value)} ({bounds})"))
    if (solved := reached(returns, solved_return)) is not None:
        share = f"{solved.mean():.1%} ({solved.sum():,} of {count:,})"
        rows.append(("Solved", f"{share}, at a return of {solved_return:g} or more"))
    if healthy.size < count:
        rows.append(("Diverged", f"{count - healthy.size:,} of {count:,}, not counted in Return"))
    return rows
