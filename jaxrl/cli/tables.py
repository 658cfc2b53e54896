"""The tables that commands print."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def print_rows(rows: Iterable[tuple[str, Any]]) -> None:
    """Print two aligned columns."""
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        print(f"  {label:{width}}  {text}".rstrip())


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
    if solved_return is not None:
        solved = int((healthy >= solved_return).sum())
        share = f"{solved / count:.1%} ({solved:,} of {count:,})"
        rows.append(("Solved", f"{share}, at a return of {solved_return:g} or more"))
    if healthy.size < count:
        rows.append(("Diverged", f"{count - healthy.size:,} of {count:,}, not counted in Return"))
    return rows
