"""The progress bar. It shows on a terminal or in a notebook that has ipywidgets."""

import datetime
import math
import time
from importlib.util import find_spec
from typing import Self

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from jaxrl.runs.job import Job
from jaxrl.runs.observers.observer import Event, Observer


class ProgressBar(Observer):
    def __init__(self, job: Job) -> None:
        console = Console(stderr=True)
        can_show = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
        is_visible = job.options.progress and bool(can_show)
        self.metric_names = ("episode_return",) if is_visible else ()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=14),
            TaskProgressColumn(),
            TextColumn("{task.fields[status]}"),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not is_visible,
        )
        title = f"{job.config['algorithm']} on {job.config['env']}"
        self._task = self._bar.add_task(title, total=job.steps, status="compiling")
        self._total, self._steps, self._return = job.steps, 0, math.nan
        self._began, self._resumed = time.perf_counter(), 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def on_status(self, status: str) -> None:
        self._bar.update(self._task, status=status)

    def on_training(self, steps_done: int) -> None:
        self._began, self._steps, self._resumed = time.perf_counter(), 0, steps_done
        self._bar.update(self._task, completed=steps_done)

    def on_point(self, event: Event) -> None:
        returns = event.metrics["episode_return"]
        if (finite := np.isfinite(returns)).any():
            self._return = returns[finite].mean()

    def on_steps(self, steps: int) -> None:
        self._steps += steps
        rate = max(self._steps, 1) / (time.perf_counter() - self._began)
        done = self._resumed + self._steps
        left = datetime.timedelta(seconds=round((self._total - done) / rate))
        status = f"{_short(rate)} steps/s  {left} left"
        if not math.isnan(self._return):
            status += f"  return {self._return:.1f}"
        self._bar.update(self._task, completed=done, status=status)


def _short(number: float) -> str:
    return f"{number / 1e6:.1f}M" if number >= 1e6 else f"{number / 1e3:.0f}k"
