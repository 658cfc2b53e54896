"""Dynamic programming: the exact values of a finite `MDP`.

The solvers work on the host, in float64, on sparse matrices. Near γ = 1, sweeps in float32 stop
changing long before they are right. Under `jit` and `vmap` they run as a callback.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError
from jaxrl.core.mdp import MDP
from jaxrl.core.types import PyTree, Scalar
from jaxrl.ops import action_probabilities


class Solution(NamedTuple):
    """At γ = 1, a return that grows without bound is ±∞, and one that never settles is NaN."""

    values: Array  # [states]
    q_values: Array  # [states, actions]
    policy: Array  # [states]: the best action in each state, by these values.
    best_actions: Array  # [states, actions]: true for that action and any that tie with it.
    converged: Array  # False if a limit cut the search short, or some value is not finite.
    iterations: Array


def policy_evaluation(
    mdp: MDP | Environment, policy: PyTree = None, *, gamma: Scalar, greedy: bool | None = None
) -> Solution:
    """Return the values v and q of a policy.

    `policy` is None for uniform, [states] actions, [states, actions] probabilities, or a trained
    `Policy`, which acts as in `evaluate`.

    >>> import jaxrl
    >>> policy_evaluation(jaxrl.make("SmallGridworld").mdp, gamma=1).values[:4].tolist()
    [0.0, -14.0, -20.0, -22.0]
    """
    from jaxrl.planning import solvers

    mdp = table_of(mdp)
    table = action_probabilities(policy, mdp.num_states, mdp.num_actions, greedy)
    return _on_host(solvers.policy_evaluation, mdp, gamma, table)


def policy_iteration(
    mdp: MDP | Environment, gamma: Scalar, *, max_iterations: int = 100_000
) -> Solution:
    """Return the optimal values and an optimal policy, by evaluating and improving in turn."""
    from jaxrl.planning import solvers

    limit = values.whole("max_iterations", max_iterations)
    return _on_host(lambda model, g: solvers.policy_iteration(model, g, limit), mdp, gamma)


def value_iteration(
    mdp: MDP | Environment, gamma: Scalar, *, max_iterations: int | None = None
) -> Solution:
    """Return the optimal values and an optimal policy, by sweeps of the Bellman backup.

    With `max_iterations`, the values after that many sweeps are returned if they are still
    changing, and `converged` is then false.
    """
    from jaxrl.planning import solvers

    limit = None if max_iterations is None else values.whole("max_iterations", max_iterations)
    return _on_host(lambda model, g: solvers.value_iteration(model, g, limit), mdp, gamma)


def table_of(task: MDP | Environment) -> MDP:
    """Return an MDP as it is, or the MDP of an environment that has one."""
    mdp = getattr(task, "mdp", task)
    if isinstance(task, str):
        raise JaxrlError(f"Expected an MDP or an environment. Pass jaxrl.make({task!r}).")
    if not isinstance(mdp, MDP):
        raise JaxrlError(
            f"Planning needs a finite MDP, and {getattr(task, 'name', repr(task))} is not one. Use "
            "the Maze, a textbook grid, or jaxrl.MDP.from_table."
        )
    return mdp


def _on_host(
    solver: Callable[..., PyTree], task: MDP | Environment, gamma: Scalar, *tables: Array
) -> Solution:
    from jaxrl.planning.model import Model

    mdp, gamma = table_of(task), values.real("gamma", gamma, 0, 1)
    if jnp.ndim(gamma) or mdp.probabilities.ndim != 3:
        raise JaxrlError("A planner takes one MDP and one gamma. For several, use jax.vmap.")
    mdp.check()
    states, actions = mdp.num_states, mdp.num_actions
    column, table = (states,), (states, actions)
    layout = (column, "f4"), (table, "f4"), (column, "i4"), (table, "?"), ((), "?"), ((), "i4")
    shapes = Solution(*(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in layout))  # type: ignore[arg-type]

    def solve(*arguments: PyTree) -> Solution:
        mdp, gamma, *tables = jax.tree.map(np.asarray, arguments)
        found = solver(Model(mdp), values.real("gamma", gamma, 0, 1), *tables)
        return jax.tree.map(lambda x, like: np.asarray(x, like.dtype), Solution(*found), shapes)

    arguments = mdp, gamma, *tables
    if trees.is_traced(arguments):
        return jax.pure_callback(solve, shapes, *arguments, vmap_method="sequential")
    return jax.device_put(solve(*arguments))
