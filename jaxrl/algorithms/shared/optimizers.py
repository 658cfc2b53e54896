"""Gradients, and the optimiser that applies them."""

import copy
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.shared import user_optimizers
from jaxrl.algorithms.shared.settings import DeepSettings
from jaxrl.core.protocols import Clock
from jaxrl.core.settings import Scheduled
from jaxrl.core.types import Params, PyTree, Scalar
from jaxrl.networks.state import Training, map_states, weights_of, with_states
from jaxrl.policies import NeuralPolicy

P = TypeVar("P", bound=NeuralPolicy)
Aux = TypeVar("Aux")
A = TypeVar("A", bound=DeepSettings)


class Counted(NamedTuple):
    """An optimiser's state with its number of steps. It is used only if there are schedules."""

    steps: Array
    inner: optax.OptState


def make_optimizer(algo: DeepSettings, clock: Clock) -> optax.GradientTransformation:
    """Return gradient clipping followed by Adam, or by `algo.optimizer`, at the present rate."""
    annealing = 1 - clock.progress if algo.anneal_learning_rate else 1
    if not _schedules(algo):
        return _with_clipping(algo, algo.learning_rate * annealing)

    def update(grads: Params, state: Counted, params: Params) -> tuple[PyTree, Counted]:
        rate: PyTree = algo.learning_rate
        rate = rate(state.steps) if callable(rate) else rate * annealing
        updates, inner = _with_clipping(algo, rate).update(grads, state.inner, params)
        return updates, Counted(optax.safe_increment(state.steps), inner)  # type: ignore[arg-type]

    return optax.GradientTransformation(optax.init_empty_state, update)  # type: ignore[arg-type]


def scheduled(algo: A, progress: PyTree) -> A:
    """Return the algorithm with each schedule at its present value, given the optimiser's state or
    a count of steps.
    """
    if not (schedules := _schedules(algo)):
        return algo
    count, now = progress.steps if isinstance(progress, Counted) else progress, copy.copy(algo)
    vars(now).update({name: schedule(count) for name, schedule in schedules.items()})
    return now


def init_optimizer(
    algo: DeepSettings, policy: NeuralPolicy, only: Iterable[str] | None = None
) -> optax.OptState:
    """Return the optimiser's first state, for all of `policy.params` or `only` some entries."""
    params = weights_of(_entries(policy.params, only))
    if algo.optimizer is not None:
        varies = algo.anneal_learning_rate or callable(algo.learning_rate)
        user_optimizers.check_steps(algo.optimizer, params, varies)
    state = _with_clipping(algo, scheduled(algo, jnp.int32(0)).learning_rate).init(params)
    return Counted(jnp.int32(0), state) if _schedules(algo) else state


def gradient(
    loss: Callable[..., tuple[Array, Aux]],
    policy: NeuralPolicy,
    *args: PyTree,
    only: Iterable[str] | None = None,
    **kwargs: PyTree,
) -> tuple[Params, Aux]:
    """Return the gradient of `loss(policy, ...)`, and the second value that the loss returns.

    It is taken with respect to all of `policy.params`, or `only` some entries. Those networks run
    in training mode, and where one has a `NetworkState`, the gradient holds its next one.
    """
    params = _entries(policy.params, only)

    def loss_at(weights: Params) -> tuple[Array, tuple[Aux, Params]]:
        training = with_states(weights, map_states(Training, params))
        value, aux = loss(policy.replace(params=policy.params | training), *args, **kwargs)
        return value, (aux, map_states(lambda _, mode: mode.state, params, training))

    grads, (aux, after) = jax.grad(loss_at, has_aux=True)(weights_of(params))
    return with_states(grads, after), aux


def gradient_step(
    optimizer: optax.GradientTransformation,
    policy: P,
    opt_state: optax.OptState,
    grads: Params,
) -> tuple[P, optax.OptState]:
    """Return both after one step. Only the entries of `policy.params` that `grads` has change."""
    weights = weights_of(_entries(policy.params, grads))
    updates, opt_state = optimizer.update(weights_of(grads), opt_state, weights)
    stepped: PyTree = optax.apply_updates(weights, updates)
    return policy.replace(params=policy.params | with_states(stepped, grads)), opt_state


def _with_clipping(algo: DeepSettings, rate: Scalar) -> optax.GradientTransformation:
    clip = optax.stateless(lambda grads, _: ops.clip_by_norm(grads, algo.max_grad_norm))
    if algo.optimizer is None:
        adam = optax.scale_by_adam(getattr(algo, "adam_beta1", 0.9), eps=1e-5)
        return optax.chain(clip, adam, optax.scale(-rate))
    return optax.chain(clip, user_optimizers.at_rate(algo.optimizer, rate))


def _schedules(algo: DeepSettings) -> dict[str, Scheduled]:
    return {name: value for name, value in vars(algo).items() if isinstance(value, Scheduled)}


def _entries(params: Params, names: Iterable[str] | None) -> Params:
    return {name: params[name] for name in (params if names is None else names)}
