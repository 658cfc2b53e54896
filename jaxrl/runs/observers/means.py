"""Events as the lines that a dashboard draws: for each setting, the mean over its seeds."""

from collections.abc import Iterator

import numpy as np

from jaxrl.core.errors import JaxrlError
from jaxrl.runs.observers.observer import Event
from jaxrl.training.points import Point, label

MAX_SETTINGS = 200  # Each is a line in every chart.


def check_count(dashboard: str, points: list[Point]) -> None:
    if len(points) > MAX_SETTINGS:
        raise JaxrlError(f"{dashboard} can follow {MAX_SETTINGS} settings, not {len(points):,}.")


class Lines:
    """A line for each setting in a wave. A setting that spans waves has one in each."""

    def __init__(self, agents: np.ndarray, points: list[Point], num_seeds: int) -> None:
        settings, seeds = np.divmod(agents, num_seeds)
        distinct, self._rows = np.unique(settings, return_inverse=True)
        self.agents, self.names, self._evaluations = agents, list[str](), 0
        for setting in distinct:
            name = f"{setting} {label(points[setting])}"[:100].strip()
            own = seeds[settings == setting]
            self.names.append(f"{name} seeds {own[0]}-{own[-1]}" if len(own) < num_seeds else name)

    def means(self, event: Event) -> Iterator[tuple[int, int, str, float]]:
        """Yield each new value's step, its line's place in `names`, its metric and itself."""
        new = range(self._evaluations, len(event.eval_steps))
        self._evaluations = max(self._evaluations, len(event.eval_steps))
        columns = [(int(event.eval_steps[i]), "eval_return", event.eval_returns[:, i]) for i in new]
        for step, name, values in (
            *columns,
            *((event.step, *each) for each in event.metrics.items()),
        ):
            finite = np.isfinite(values)
            sums, counts = (
                np.bincount(self._rows, x) for x in (np.where(finite, values, 0), finite)
            )
            for line in np.flatnonzero(counts).tolist():
                yield step, line, name, float(sums[line] / counts[line])
