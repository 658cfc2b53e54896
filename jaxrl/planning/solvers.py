"""Policy evaluation, policy iteration and value iteration."""

import numpy as np

from jaxrl.core.types import PyTree
from jaxrl.planning.model import ALMOST_ONE, Model

_ROUNDING = 1e-12  # Relative differences below this are noise.
_TINY = 1e-280  # So are absolute ones below this, where float64 starts to run out.
_DRIFT_WINDOW = 16


def policy_evaluation(model: Model, gamma: float, probabilities: np.ndarray) -> tuple[PyTree, ...]:
    policy = probabilities.T.astype(np.float64)
    values = model.evaluate(policy / policy.sum(0), gamma)
    q_values = model.backup(values, gamma)
    return values, q_values.T, q_values.argmax(0), _best(q_values), np.isfinite(values).all(), 1


def policy_iteration(
    model: Model, gamma: float, limit: int, actions: np.ndarray | None = None
) -> tuple[PyTree, ...]:
    # At γ = 1, ties hide the difference between finishing and putting it off for ever, and one
    # infinite value hides every improvement. So policies are compared just below 1.
    judge, near = model.centred(gamma), min(gamma, ALMOST_ONE)
    if actions is None:  # A far-sighted first guess saves an iteration for each step of a path.
        uniform = np.full(model.rewards.shape, 1 / model.num_actions)
        actions = model.backup(model.evaluate(uniform, ALMOST_ONE), ALMOST_ONE).argmax(0)
    tried: set[int] = set()
    while hash(actions.tobytes()) not in tried and len(tried) < limit:
        tried.add(hash(actions.tobytes()))
        values = judge.evaluate(_one_hot(model, actions), near)
        q_values = judge.backup(values, near)
        rounding = _ROUNDING * (abs(judge.rewards) + judge.expect(abs(values)) + abs(values))
        gains = q_values - rounding - _TINY - np.take_along_axis(q_values, actions[None], 0)
        actions = np.where(gains.max(0) > 0, gains.argmax(0), actions)
    stable, best = hash(actions.tobytes()) in tried, _best(q_values)
    values, q_values, *_, finite, _ = policy_evaluation(model, gamma, _one_hot(model, actions).T)
    return values, q_values, actions, best, stable and finite, len(tried)


def value_iteration(model: Model, gamma: float, limit: int | None) -> tuple[PyTree, ...]:
    swept = model if limit else model.centred(gamma)
    values, mark, drift = np.zeros((3, model.num_states))
    # News crosses any MDP in as many sweeps as it has states. Solving then beats sweeping on.
    for sweeps in range(1, 1 + (limit or model.num_states + 1000)):
        previous, q_values = values, swept.backup(values, gamma)
        values = q_values.max(0)
        if np.array_equal(values, previous):
            break
        if not limit and sweeps % _DRIFT_WINDOW == 0:
            # Values that drift at a steady rate, perhaps 0, have nothing more to tell.
            if (abs(values - mark - drift) <= _ROUNDING * abs(values) + _TINY).all():
                break
            mark, drift = values, values - mark
    else:
        if limit:
            return values, q_values.T, q_values.argmax(0), _best(q_values), False, sweeps
    # A small change does not prove a small error. Solving for the greedy policy, and finding
    # that nothing improves on it, does.
    *exact, _ = policy_iteration(model, gamma, 100_000, q_values.argmax(0))
    return *exact, sweeps


def _best(q_values: np.ndarray) -> np.ndarray:
    return np.isclose(q_values, q_values.max(0), rtol=100 * _ROUNDING, atol=0).T


def _one_hot(model: Model, actions: np.ndarray) -> np.ndarray:
    return (np.arange(model.num_actions)[:, None] == actions).astype(np.float64)
