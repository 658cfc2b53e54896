"""Users' optimisers: a finished one, or a maker, which is a function from the learning rate."""

from typing import Any

import jax
import numpy as np
import optax

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.tracing import inputs_read


def is_finished(optimizer: Any) -> bool:
    return not isinstance(optimizer, type) and hasattr(optimizer, "update")


def at_rate(optimizer: Any, rate: Any) -> optax.GradientTransformation:
    """Return the optimiser for one step. A maker is called anew for each."""
    if is_finished(optimizer):
        return optimizer
    made = optimizer(rate)

    def update(grads: Any, state: Any, weights: Any) -> Any:
        # `optax.inject_hyperparams` would keep the first rate in its state.
        def refreshed(old: Any, new: Any) -> Any:
            return old._replace(hyperparams=new.hyperparams) if _is_injected(old) else old

        if any(map(_is_injected, jax.tree.leaves(state, is_leaf=_is_injected))):
            state = jax.tree.map(refreshed, state, made.init(weights), is_leaf=_is_injected)
        return made.update(grads, state, weights)

    return optax.GradientTransformation(made.init, update)  # type: ignore[arg-type]


def check(optimizer: Any) -> None:
    try:
        _ = at_rate(optimizer, 1.0).init
    except Exception as error:
        raise JaxrlError(
            "optimizer must be an Optax optimiser, or a function from the learning rate to "
            f"one, such as optax.rmsprop. Using it raised {error!r}."
        ) from error


def check_steps(optimizer: Any, weights: dict[str, Any], anneals: bool) -> None:
    """Raise if an optimiser cannot step these weights, or a maker's steps ignore its rate."""

    def step(first_rate: Any, rate: Any, weights: Any) -> Any:
        state = at_rate(optimizer, first_rate).init(weights)
        return at_rate(optimizer, rate).update(weights, state, weights)

    try:
        first, later, _ = inputs_read(step, np.float32(1), np.float32(1), trees.shapes_of(weights))
    except Exception as error:
        raise JaxrlError(
            f"optimizer must step from the gradients of {', '.join(sorted(weights))} "
            f"alone. It raised {error!r}."
        ) from error
    if is_finished(optimizer) or later:
        return
    if not first:
        raise JaxrlError(
            "optimizer ignores the learning rate that it is given. Use it, or pass the finished "
            "optimiser in place of the function."
        )
    if anneals:
        raise JaxrlError(
            "optimizer reads its learning rate only at the start, so it cannot be annealed. "
            "Turn anneal_learning_rate off."
        )


def _is_injected(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "hyperparams")
