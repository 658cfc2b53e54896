"""What a run tells those that watch it."""

from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    step: int  # The environment steps that each of the agents had taken.
    agents: np.ndarray  # Their numbers, counting through a result's flattened axes.
    metrics: dict[str, np.ndarray]  # A value for each agent. NaN if there was nothing to average.


class Observer:
    """A subclass overrides what it needs. Every method is called on the first host only."""

    metric_names: tuple[str, ...] | None = ()  # Those that `on_point` needs. None is all of them.

    def on_wave(self, agents: np.ndarray) -> None:
        """These agents train next. If they were resumed, their earlier points follow at once."""

    def on_point(self, event: Event) -> None:
        """A metric point is complete. Points lie at fixed steps, whatever the machine's speed."""

    def on_scores(self, event: Event) -> None:
        """The wave has been evaluated. The one metric is `final_return`."""

    # These follow the wall clock, so nothing that decides a result may depend on them.

    def on_status(self, status: str) -> None:
        """The run is compiling, or evaluating."""

    def on_training(self, steps_done: int) -> None:
        """A group begins or resumes, with this many of the whole run's steps already taken."""

    def on_steps(self, steps: int) -> None:
        """The wave's agents have together taken this many more steps."""
