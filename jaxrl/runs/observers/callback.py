"""A user's callback, which hears of each metric point once, however often the run is resumed."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError, explained
from jaxrl.core.types import Keywords
from jaxrl.runs.observers.observer import Event


class CallbackStop(Exception):
    """The callback returned True, or it raised the exception that is this one's cause."""


@contextlib.contextmanager
def session(callback: object, config: Keywords) -> Iterator[None]:
    """A callback that holds something open, such as a logger, has a method `session` for that."""
    with contextlib.ExitStack() as stack:
        if callable(own := getattr(callback, "session", None)):
            with explained("The callback"):
                stack.enter_context(own(config))
        yield


def report(
    callback: Callable[[Event], object], event: Event, point: int, reported: np.ndarray
) -> None:
    """Give the callback a point, for the agents that it has not had it for.

    `reported` holds how many points it has had for each agent, and is updated.
    """
    if not (new := reported[event.agents] <= point).any():
        return
    event = event._replace(
        agents=event.agents[new],
        metrics=trees.take(event.metrics, new),
        eval_returns=event.eval_returns[new],
    )
    agents = event.agents.copy()  # The callback may change its own.
    try:
        with explained(f"At step {event.step:,}, the callback"):
            answer = callback(event)
        is_flag = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.dtype(bool)
        if is_flag and np.size(answer) != 1:  # type: ignore[arg-type]
            raise JaxrlError(
                "The callback must return one True or False. To stop single agents, use stop_at."
            )
    except JaxrlError as error:
        raise CallbackStop(str(error)) from (error.__cause__ or error)
    reported[agents] = point + 1
    if is_flag and answer:
        raise CallbackStop(f"The callback stopped the run at step {event.step:,}.")
