"""Policy evaluation, policy iteration and value iteration."""

from typing import Any

import numpy as np

from jaxrl.planning.model import ALMOST_ONE, Model

_SWEEPS_PER_CHECK = 16


def policy_evaluation(model: Model, gamma: float, probabilities: np.ndarray) -> tuple[Any, ...]:
    policy = probabilities.T.astype(np.float64)
    values = model.evaluate(policy / policy.sum(0), gamma)
    q_values = model.backup(values, gamma)
    return values, q_values.T, q_values.argmax(0), np.isfinite(values).all(), 1


def policy_iteration(
    model: Model, gamma: float, limit: int, actions: np.ndarray | None = None
) -> tuple[Any, ...]:
    # At γ = 1, ties hide the difference between finishing and putting it off for ever, and one
    # infinite value hides every improvement. So policies are compared just below 1.
    near = min(gamma, ALMOST_ONE)
    if actions is None:
        uniform = np.full(model.rewards.shape, 1 / model.num_actions)
        actions = model.backup(model.evaluate(uniform, near), near).argmax(0)
    iterations, stable = 0, False
    while not stable and iterations < limit:
        values = model.evaluate(_one_hot(model, actions), near)
        q_values = model.backup(values, near)
        rounding = _tolerance(gamma) * (
            abs(model.rewards) + model.expect(abs(values)) + abs(values)
        )
        gains = q_values - rounding - np.take_along_axis(q_values, actions[None], 0)
        better = gains.max(0) > 0
        actions = np.where(better, gains.argmax(0), actions)
        iterations, stable = iterations + 1, not better.any()
    values, q_values, _, finite, _ = policy_evaluation(model, gamma, _one_hot(model, actions).T)
    return values, q_values, actions, stable and finite, iterations


def value_iteration(model: Model, gamma: float, limit: int | None) -> tuple[Any, ...]:
    values, change = np.zeros((2, model.num_states))
    sweeps, settled = 0, False
    # News crosses any MDP in as many sweeps as it has states. Solving then beats sweeping on.
    most = limit or model.num_states + 1000
    while not settled and sweeps < most:
        before, count = values, min(_SWEEPS_PER_CHECK, most - sweeps)
        for _ in range(count):
            previous, q_values = values, model.backup(values, gamma)
            values = q_values.max(0)
        # Values that have stopped, or that drift at a steady rate, have nothing more to tell.
        steady = abs(values - before - change) <= _tolerance(gamma, 2) * abs(values)
        settled = bool(steady.all() or (values == previous).all())
        sweeps, change = sweeps + count, values - before
    if limit and not settled:
        return values, q_values.T, q_values.argmax(0), False, sweeps
    # A small change does not prove a small error. Solving for the greedy policy, and finding
    # that nothing improves on it, does.
    *exact, _ = policy_iteration(model, gamma, 100_000, q_values.argmax(0))
    return *exact, sweeps


def _tolerance(gamma: float, order: int = 1) -> float:
    """Return the relative change in a step that is too small to add up to a float32 digit."""
    return max(1e-7 * (1 - gamma) ** order, 1e-13)


def _one_hot(model: Model, actions: np.ndarray) -> np.ndarray:
    return (np.arange(model.num_actions)[:, None] == actions).astype(np.float64)
