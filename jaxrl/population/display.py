"""The progress bar. It shows on a terminal or in a notebook, and nowhere else."""

import datetime
import math
import time
from typing import Any, Self


class Display:
    def __init__(self, title: str, total_steps: int, enabled: bool) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=14),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (enabled and (console.is_terminal or console.is_jupyter)),
        )
        self._task = self._bar.add_task(title, total=total_steps, status="compiling")
        self._total, self._steps, self._return = total_steps, 0, math.nan
        self._began, self._resumed = time.perf_counter(), 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @property
    def visible(self) -> bool:
        return not self._bar.disable

    def begin_training(self, steps_already_done: int) -> None:
        self._began, self._steps, self._resumed = time.perf_counter(), 0, steps_already_done
        self._bar.update(self._task, completed=steps_already_done)

    def advance(self, steps: int) -> None:
        self._steps += steps
        rate = max(self._steps, 1) / (time.perf_counter() - self._began)
        done = self._resumed + self._steps
        left = datetime.timedelta(seconds=round((self._total - done) / rate))
        status = f"{_short(rate)} steps/s  {left} left"
        if not math.isnan(self._return):
            status += f"  return {self._return:.1f}"
        self._bar.update(self._task, completed=done, status=status)

    def show_return(self, mean_return: float) -> None:
        self._return = mean_return

    def show_status(self, status: str) -> None:
        self._bar.update(self._task, status=status)


def _short(number: float) -> str:
    return f"{number / 1e6:.1f}M" if number >= 1e6 else f"{number / 1e3:.0f}k"
