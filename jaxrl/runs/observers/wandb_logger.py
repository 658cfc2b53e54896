"""A callback that logs to Weights & Biases."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl.core.errors import missing_extra
from jaxrl.core.types import Keywords
from jaxrl.runs.observers.means import Lines, check_count
from jaxrl.runs.observers.observer import Event
from jaxrl.runs.sweep import Sweep


class WandbLogger:
    """A `callback` that logs each setting's mean over seeds, against `step`. It needs an extra.

    Each call of `run` makes one W&B run, whose config is the result's.

    Args:
        **init: Keywords for `wandb.init`, such as `project`, `name` or `mode="offline"`. W&B's own
            environment variables, such as `WANDB_PROJECT`, work too.
    """

    def __init__(self, **init: Any) -> None:
        try:
            import wandb
        except ImportError:
            raise missing_extra("Logging to Weights & Biases", "wandb") from None
        self._wandb, self._init = wandb, init

    @contextlib.contextmanager
    def session(self, config: Keywords) -> Iterator[None]:
        """Hold a W&B run open. `run` enters this around training."""
        self._points, self._num_seeds = Sweep(config["sweep"]).points, config["num_seeds"]
        check_count("Weights & Biases", self._points)
        self._lines: Lines | None = None
        init = self._init | {"config": config | self._init.get("config", {})}
        with self._wandb.init(**init) as self._run:
            self._run.define_metric("*", step_metric="step")
            yield

    def __call__(self, event: Event) -> None:
        if self._lines is None or not np.array_equal(self._lines.agents, event.agents):
            self._lines = Lines(event.agents, self._points, self._num_seeds)
        suffixes = ["" if name == "0" else f" ({name})" for name in self._lines.names]
        for step, means in itertools.groupby(self._lines.means(event), lambda mean: mean[0]):
            values = {name + suffixes[line]: mean for _, line, name, mean in means}
            self._run.log({"step": step, **values})
