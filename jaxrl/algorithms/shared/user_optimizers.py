"""Users' optimisers: prebuilt, as `optax.sgd(0.1)` is, or a factory, as `optax.sgd` is."""

import jax
import numpy as np
import optax
from jax import Array

from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Code
from jaxrl.core.tracing import inputs_read
from jaxrl.core.types import Params, PyTree, Scalar


def at_rate(optimizer: Code, rate: Scalar) -> optax.GradientTransformation:
    """Return a user's optimiser at one learning rate. A factory is called anew for each rate."""
    if is_prebuilt(optimizer):
        return optimizer
    built = optimizer(rate)

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        # `optax.inject_hyperparams` would keep the first rate in its state.
        def refreshed(old: PyTree, new: PyTree) -> PyTree:
            return old._replace(hyperparams=new.hyperparams) if _is_injected(old) else old

        if any(map(_is_injected, jax.tree.leaves(state, is_leaf=_is_injected))):
            state = jax.tree.map(refreshed, state, built.init(params), is_leaf=_is_injected)
        return built.update(grads, state, params)

    return optax.GradientTransformation(built.init, update)  # type: ignore[arg-type]


def check_usable(optimizer: Code) -> None:
    try:
        _ = at_rate(optimizer, 1.0).init
    except Exception as error:
        raise JaxrlError(
            "optimizer must be an Optax optimiser, or a function from the learning rate to "
            f"one, such as optax.rmsprop. Using it raised {error!r}."
        ) from error


def check_steps(optimizer: Code, params: Params, anneals: bool) -> None:
    """Raise if an optimiser cannot step these weights, or a factory's steps ignore its rate."""

    def step(first_rate: Array, rate: Array, params: Params) -> PyTree:
        state = at_rate(optimizer, first_rate).init(params)
        return at_rate(optimizer, rate).update(params, state, params)

    try:
        first, later, _ = inputs_read(step, np.float32(1), np.float32(1), trees.shapes_of(params))
    except Exception as error:
        raise JaxrlError(
            f"optimizer must step from the gradients of {', '.join(sorted(params))} "
            f"alone. It raised {error!r}."
        ) from error
    if is_prebuilt(optimizer) or later:
        return
    if not first:
        raise JaxrlError(
            "optimizer ignores the learning rate that it is given. Use it, or pass the prebuilt "
            "optimiser in place of the function."
        )
    if anneals:
        raise JaxrlError(
            "optimizer reads its learning rate only at the start, so it cannot be annealed. "
            "Turn anneal_learning_rate off."
        )


def is_prebuilt(optimizer: Code) -> bool:
    return not isinstance(optimizer, type) and hasattr(optimizer, "update")


def _is_injected(node: object) -> bool:
    return isinstance(node, tuple) and hasattr(node, "hyperparams")
