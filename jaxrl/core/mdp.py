"""A finite Markov decision process, as a table."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxrl.core.errors import JaxrlError
from jaxrl.core.trees import is_traced
from jaxrl.core.types import PyTree
from jaxrl.core.values import whole

# A probability such as 1 - 0.8 - 0.2 comes out a little below 0, by this much in float32.
ROUNDING = 1e-6


class MDP(struct.PyTreeNode):
    """The dynamics p(s′, r | s, a), listed outcome by outcome so that memory is linear in states.

    The first four arrays are [states, actions, outcomes]. An action with fewer outcomes than the
    widest is padded with probability 0. Episodes start in one of `start_states`.
    """

    probabilities: Array
    next_states: Array
    rewards: Array
    terminated: Array
    start_states: Array
    start_probabilities: Array

    @classmethod
    def from_table(cls, table: Any, start: int | Sequence[float] | np.ndarray = 0) -> Self:
        """Return the MDP of a table like the `P` of Gymnasium's toy-text environments.

        `table[s][a]` lists `(probability, next_state, reward, terminated)`. `start` is a state,
        or a probability for each state.

        >>> coin = [[[(0.25, 0, 8.0, True), (0.75, 0, 0.0, False)]]]
        >>> MDP.from_table(coin).expected_rewards.tolist()
        [[2.0]]
        """
        rows = [_listed(row, f"state {s}") for s, row in enumerate(_listed(table, "the table"))]
        if len({len(row) for row in rows}) > 1:
            s = next(s for s, row in enumerate(rows) if len(row) != len(rows[0]))
            raise JaxrlError(
                f"State {s} has {len(rows[s])} actions, but state 0 has {len(rows[0])}."
            )
        entries = {
            (s, a): _outcomes(outcomes, f"table[{s}][{a}]", len(rows))
            for s, row in enumerate(rows)
            for a, outcomes in enumerate(row)
        }
        padded = np.zeros((4, len(rows), len(rows[0]), max(map(len, entries.values()))))
        for (s, a), outcomes in entries.items():
            padded[:, s, a, : len(outcomes)] = np.transpose(outcomes)
        starts = _start_distribution(start, len(rows))
        arrays: PyTree = (*padded, np.flatnonzero(starts), starts[starts > 0])
        dtypes = ("float32", "int32", "float32", "bool", "int32", "float32")
        return cls(*(array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)))

    def check(self) -> None:
        """Raise if the arrays are not a table of probabilities and states. Traced ones pass."""
        tables = self.probabilities, self.next_states, self.rewards, self.terminated
        if len({np.shape(table) for table in tables}) != 1 or np.ndim(self.rewards) != 3:
            raise JaxrlError("An MDP's first four arrays must all be [states, actions, outcomes].")
        if is_traced(self):
            return
        for chances in map(np.asarray, (self.probabilities, self.start_probabilities)):
            if not (chances.min() >= -ROUNDING and np.allclose(chances.sum(-1), 1, atol=1e-4)):
                raise JaxrlError("An MDP's probabilities must be at least 0 and sum to 1.")
        for states in map(np.asarray, (self.next_states, self.start_states)):
            if states.dtype.kind not in "iu" or states.min() < 0 or states.max() >= self.num_states:
                raise JaxrlError(
                    f"An MDP's states must be integers from 0 to {self.num_states - 1}."
                )

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probabilities.shape[-2]

    @property
    def expected_rewards(self) -> Array:
        """r(s, a), as [states, actions]."""
        return (self.probabilities * self.rewards).sum(-1)

    def transition_probabilities(self, onward: bool = False) -> Array:
        """Return p(s′ | s, a), as a dense [states, actions, states].

        With `onward`, outcomes that terminate are left out, as the Bellman equations need.
        """
        return self._by_next_state(self.probabilities * ~(self.terminated & onward))

    def transition_rewards(self) -> Array:
        """Return r(s, a, s′), as a dense [states, actions, states]. It is 0 where p is."""
        chances = self.transition_probabilities()
        weighted = self._by_next_state(self.probabilities * self.rewards)
        return weighted / jnp.where(chances > 0, chances, 1)

    def _by_next_state(self, terms: Array) -> Array:
        states, actions, _ = np.indices(terms.shape, sparse=True)
        dense = jnp.zeros((*terms.shape[:2], self.num_states), terms.dtype)
        return dense.at[states, actions, self.next_states].add(terms)


def _listed(items: PyTree, place: str) -> list[Any]:
    if not isinstance(items, Mapping | Sequence | np.ndarray) or len(items) == 0:
        raise JaxrlError(f"Expected {place} to be a list or a dict with entries, not {items!r}.")
    if isinstance(items, Mapping) and set(items) != set(range(len(items))):
        raise JaxrlError(f"The keys of {place} must be 0 to {len(items) - 1}.")
    return [items[i] for i in range(len(items))]


def _outcomes(outcomes: Any, place: str, num_states: int) -> list[tuple[float, int, float, bool]]:
    try:
        listed = [(float(p), operator.index(s), float(r), bool(end)) for p, s, r, end in outcomes]
    except (TypeError, ValueError):
        raise JaxrlError(
            f"{place} must list (probability, next_state, reward, terminated)."
        ) from None
    for _, next_state, reward, _ in listed:
        if not 0 <= next_state < num_states:
            raise JaxrlError(f"{place} leads to state {next_state}, outside 0 to {num_states - 1}.")
        if not math.isfinite(reward):
            raise JaxrlError(f"{place} has the reward {reward}.")
    chances = [outcome[0] for outcome in listed]
    if not (abs(sum(chances) - 1) < 1e-5 and min(chances) >= -ROUNDING):
        raise JaxrlError(f"{place}'s probabilities must be at least 0 and sum to 1, not {chances}.")
    return [(max(p, 0), *rest) for p, *rest in listed]  # type: ignore[misc]


def _start_distribution(start: Any, num_states: int) -> Any:
    if np.ndim(start) == 0:
        return (np.arange(num_states) == whole("start", start, 0, num_states - 1)).astype(float)
    chances = np.asarray(start, float)
    is_distribution = abs(chances.sum() - 1) < 1e-5 and chances.min() >= -ROUNDING
    if chances.shape != (num_states,) or not is_distribution:
        raise JaxrlError(f"start must be a state, or {num_states} probabilities that sum to 1.")
    return chances
