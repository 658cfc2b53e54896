"""What a run tells those that watch it."""

from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    """What a callback gets at each metric point.

    A large population trains some agents at a time, and each such wave goes through every point.

    Attributes:
        step: The environment steps that each of the agents had taken.
        agents: Their numbers, counting through a result's flattened axes.
        metrics: By name, a value for each agent. It is NaN if there was nothing to average, as when
            no episode ended, and after the agent has stopped.
        eval_steps: With `eval_every`, the steps of the evaluations so far.
        eval_returns: Their mean returns, as [agents, evaluations].
    """

    step: int
    agents: np.ndarray
    metrics: dict[str, np.ndarray]
    eval_steps: np.ndarray = np.zeros(0, np.int64)
    eval_returns: np.ndarray = np.zeros((0, 0), np.float32)


class Observer:
    """A subclass overrides what it needs. Every method is called on the first host only."""

    metric_names: tuple[str, ...] | None = ()  # Those that `on_point` needs. None is all of them.

    def on_wave(self, agents: np.ndarray) -> None:
        """These agents train next. If they were resumed, their earlier points follow at once."""

    def on_point(self, event: Event) -> None:
        """A metric point is complete. Points lie at fixed steps, whatever the machine's speed."""

    def on_scores(self, event: Event) -> None:
        """The wave has been evaluated. The metrics are `final_return` and those of `info`."""

    # These follow the wall clock, so nothing that decides a result may depend on them.

    def on_status(self, status: str) -> None:
        """The run is compiling, or evaluating."""

    def on_training(self, steps_done: int) -> None:
        """A group begins or resumes, with this many of the whole run's steps already taken."""

    def on_steps(self, steps: int) -> None:
        """The wave's agents have together taken this many more steps."""
