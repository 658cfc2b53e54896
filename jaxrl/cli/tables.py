"""The tables that commands print."""

from collections.abc import Iterable, Sequence

import rich.console
import rich.padding
import rich.table
import rich.text

from jaxrl.report import stats
from jaxrl.report.rankings import Table, ranked_table
from jaxrl.report.series import interval, number
from jaxrl.runs.analysis.summary import result_rows
from jaxrl.runs.result import Result, span
from jaxrl.training.points import label
from jaxrl.tuning.halving import Tuned, best_first

_RANKED_ROWS = 30


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. No cell is wrapped or read as markup, so each can be copied."""
    grid = rich.table.Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(rich.text.Text(str(cell)) for cell in row))
    console = rich.console.Console(width=1_000_000)
    for line in console.render_lines(grid, pad=False):
        print(f"  {''.join(segment.text for segment in line)}".rstrip())


def print_table(table: Table) -> None:
    print()
    print_rows([table.header, *table.rows])
    if table.note:
        print(f"\n{table.note}")


def print_heading(result: Result, has_preset: bool) -> None:
    source = "its preset" if has_preset else "class defaults (no preset)"
    print(f"{result.config['algorithm']} on {result.config['env']}, from {source}")


def print_result(result: Result) -> None:
    """Print a run's summary, where it is stored and, if most agents failed, what to try."""
    rows, solved = result_rows(result), result.solved
    if solved is not None and solved.reshape(len(result.settings), -1).mean(1).max() < 0.5:
        longer = f"--total-steps {4 * result.config['total_steps']}"
        search = "`jaxrl tune` with --random learning_rate=log:LOW:HIGH"
        rows.append(("To try", f"a larger budget, such as {longer}, or {search}"))
    print_rows([*rows, ("Files", "not stored" if result.save_error else result.out)])
    if len(result.settings) > 1:
        print_ranking(result)


def print_ranking(result: Result) -> None:
    print_table(ranked_table(result.series(), result.ranking, _RANKED_ROWS))


def print_tuned(tuned: Tuned) -> None:
    rows = []
    for count, rung in enumerate(tuned.rungs, 1):
        top, (settings, seeds) = best_first(rung)[0], rung.returns.shape
        leader = number(rung.ranking.estimate.value[top]), label(rung.settings[top])
        rows.append(
            [f"{count}", f"{settings:,}", f"{seeds:,}", span(rung.steps_per_agent), *leader]
        )
    share = f"{tuned.steps / tuned.grid_steps:.0%} of a full sweep's {tuned.grid_steps:,}"
    note = f"Tuning took {tuned.steps:,} steps, the run below included: {share}."
    print_table(Table(["Rung", "Settings", "Seeds", "Steps", "Best IQM", "At"], rows, note))
    print(f"\nThe winner, {label(tuned.best)}, on fresh seeds")
    print_result(tuned.result)


def print_compared(results: Sequence[Result], had_presets: Sequence[bool]) -> None:
    """Print a row for each run of an experiment. A sweep shows its best setting."""
    rows = list(map(_compared_row, results, had_presets))
    print_table(Table(list(rows[0]), [list(row.values()) for row in rows]))


def _compared_row(result: Result, has_preset: bool) -> dict[str, str]:
    assert result.out
    best = result.series()[result.ranking.order[0]]
    estimate, loaded = stats.iqm_interval(best.returns), f", loaded from {result.date}"
    return {
        "Environment": best.env,
        "Algorithm": result.out.name + (f" (best: {best.label})" if best.point else ""),
        "Settings": "its preset" if has_preset else "no preset",
        "Steps": f"{best.steps[-1]:,}",
        "Seeds": f"{len(best.returns):,}",
        "Solved": "" if best.solved is None else f"{best.solved.mean():.1%}",
        "IQM": number(estimate.value),
        "95% interval": interval(estimate, len(best.returns)),
        "Time": f"{result.train_seconds:.1f} s" + (loaded if result.loaded else ""),
    }
