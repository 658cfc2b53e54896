"""Gradients, and the optimiser that applies them.

A user's optimiser is either prebuilt, as `optax.sgd(0.1)` is, or a factory: a function from the
learning rate to an optimiser, as `optax.sgd` is.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np
import optax
from jax import Array

from jaxrl import ops
from jaxrl.core import trees
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock
from jaxrl.core.settings import Code
from jaxrl.core.tracing import inputs_read
from jaxrl.core.types import Params, PyTree, Scalar
from jaxrl.policies import NeuralPolicy

if TYPE_CHECKING:
    from jaxrl.algorithms.shared.fields import DeepFields

P = TypeVar("P", bound=NeuralPolicy)
Aux = TypeVar("Aux")


def make_optimizer(algo: "DeepFields", clock: Clock) -> optax.GradientTransformation:
    """Return gradient clipping followed by Adam, or by `algo.optimizer`, at the present rate."""
    annealing = 1 - clock.progress if algo.anneal_learning_rate else 1
    return _with_clipping(algo, algo.learning_rate * annealing)


def init_optimizer(
    algo: "DeepFields", policy: NeuralPolicy, only: Iterable[str] | None = None
) -> optax.OptState:
    """Return the optimiser's first state, for all of `policy.params` or `only` some entries."""
    params = _entries(policy.params, only)
    if algo.optimizer is not None:
        _check_steps(algo.optimizer, params, algo.anneal_learning_rate)
    return _with_clipping(algo, algo.learning_rate).init(params)


def gradient(
    loss: Callable[..., tuple[Array, Aux]],
    policy: NeuralPolicy,
    *args: PyTree,
    only: Iterable[str] | None = None,
    **kwargs: PyTree,
) -> tuple[Params, Aux]:
    """Return the gradient of `loss(policy, ...)`, and the second value that the loss returns.

    It is taken with respect to all of `policy.params`, or `only` some entries.
    """

    def loss_at(params: Params) -> tuple[Array, Aux]:
        return loss(policy.replace(params=policy.params | params), *args, **kwargs)

    return jax.grad(loss_at, has_aux=True)(_entries(policy.params, only))


def gradient_step(
    optimizer: optax.GradientTransformation,
    policy: P,
    optimizer_state: optax.OptState,
    grads: Params,
) -> tuple[P, optax.OptState]:
    """Return both after one step. Only the entries of `policy.params` that `grads` has change."""
    params = _entries(policy.params, grads)
    updates, optimizer_state = optimizer.update(grads, optimizer_state, params)
    stepped: PyTree = optax.apply_updates(params, updates)
    return policy.replace(params=policy.params | stepped), optimizer_state


def at_rate(optimizer: Code, rate: Scalar) -> optax.GradientTransformation:
    """Return a user's optimiser at one learning rate. A factory is called anew for each rate."""
    if _is_prebuilt(optimizer):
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


def unless_prebuilt(algo: "DeepFields") -> str | None:
    """Return why the learning rate has no effect, if it has none."""
    if _is_prebuilt(algo.optimizer):
        return "beside a prebuilt optimizer. Pass a function of the rate, such as optax.rmsprop"
    return None


def check_optimizer(algo: "DeepFields") -> None:
    if algo.optimizer is None:
        return
    try:
        _ = at_rate(algo.optimizer, 1.0).init
    except Exception as error:
        raise JaxrlError(
            "optimizer must be an Optax optimiser, or a function from the learning rate to "
            f"one, such as optax.rmsprop. Using it raised {error!r}."
        ) from error
    if reason := unless_prebuilt(algo):
        if "learning_rate" in algo.chosen:
            raise JaxrlError(f"learning_rate has no effect {reason}.")
        if "anneal_learning_rate" in algo.chosen and algo.anneal_learning_rate:
            raise JaxrlError(f"anneal_learning_rate has no effect {reason}.")


def _with_clipping(algo: "DeepFields", rate: Scalar) -> optax.GradientTransformation:
    clip = optax.stateless(lambda grads, _: ops.clip_by_norm(grads, algo.max_grad_norm))
    if algo.optimizer is None:
        return optax.chain(clip, optax.scale_by_adam(eps=1e-5), optax.scale(-rate))
    return optax.chain(clip, at_rate(algo.optimizer, rate))


def _check_steps(optimizer: Code, params: Params, anneals: bool) -> None:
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
    if _is_prebuilt(optimizer) or later:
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


def _entries(params: Params, names: Iterable[str] | None) -> Params:
    return {name: params[name] for name in (params if names is None else names)}


def _is_prebuilt(optimizer: Code) -> bool:
    return not isinstance(optimizer, type) and hasattr(optimizer, "update")


def _is_injected(node: object) -> bool:
    return isinstance(node, tuple) and hasattr(node, "hyperparams")
