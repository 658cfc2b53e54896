"""A run summed up as labelled rows, worded once for the terminal and for the report."""

import numpy as np

from jaxrl.core.types import Keywords
from jaxrl.report import stats
from jaxrl.report.human_scores import WHOLE_GAME, random_and_human
from jaxrl.report.series import interval, mean_text, number, reached
from jaxrl.runs.result import Result, span

_MAX_INFO = 6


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
    scores += _evaluation_rows(result)
    if settings == 1:
        scores += _human_rows(result) + info_rows(result.eval_info)
    compilations = f", for {len(result.stacks):,} groups of settings" if result.stacks[1:] else ""
    history = result.provenance["extended_from"]
    rate = result.steps_in_all / result.train_seconds
    return [
        ("Agents", f"{agents}, with {span(result.steps_per_agent)} steps each"),
        *(
            [("Reads", f"{'; '.join(config['images'])} (see --image-layout)")]
            if config["images"]
            else []
        ),
        *([("Wrappers", ", ".join(config["wrappers"]))] if config["wrappers"] else []),
        *([("Extended from", _history(history))] if history else []),
        *scores,
        ("Device", result.device),
        ("Compile", f"{result.compile_seconds:.1f} s{compilations}"),
        ("Train", f"{result.train_seconds:.1f} s ({rate:,.0f} steps/s)"),
    ]


def _human_rows(result: Result) -> list[tuple[str, str]]:
    """A wrapper may change what a return means, so only a plain, whole game is on the scale."""
    config = result.config
    if not (scale := random_and_human(config["env"])) or config["wrappers"] or config["eval_env"]:
        return []
    params = config["env_params"]
    if params["max_steps_in_episode"] < WHOLE_GAME // params["frameskip"] or result.diverged.all():
        return []
    share = (np.nanmean(result.returns) - scale[0]) / (scale[1] - scale[0])
    ends = f"random play scores {scale[0]:,g} and a human {scale[1]:,g}"
    return [("Human-normalised", f"{share:.1%}, where {ends}")]


def _history(history: list[Keywords]) -> str:
    return "; ".join(f"{c['total_steps']:,} steps and {c['num_seeds']:,} seeds" for c in history)


def _evaluation_rows(result: Result) -> list[tuple[str, str]]:
    config, best, rows = result.config, result.best_returns, []
    if config["eval_env"]:
        rows.append(("Scored in", f"{config['eval_env']}, the eval_env"))
    if best is not None and len(result.settings) == 1 and np.isfinite(best).any():
        choice = f"each the best of {result.eval_steps.shape[-1]:,} evaluations"
        rows.append(
            ("Best policies", f"mean return {np.nanmean(best):.4g} on fresh episodes, {choice}")
        )
    if config["stop_at"] is not None:
        steps = result.stopped_at[result.stopped_at >= 0]
        share = f"{len(steps):,} of {result.returns.size:,}, at a return of {config['stop_at']:g}"
        rows.append(("Stopped", share + (f", after {span(steps)} steps" if len(steps) else "")))
    return rows


def info_rows(info: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    """Return a row for each of the first few numbers in `info`, with its means over agents."""
    names = [name for name in info if name.startswith("info/")][:_MAX_INFO]
    return [
        (n, f"{mean_text(info[n])} a step, and {mean_text(info[f'final_{n}'])} at the last")
        for n in names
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
