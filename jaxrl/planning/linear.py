"""Solving v = r + γPv, in a time that follows the size of P.

An LU factorisation is quick where a few states cut the chain in two, as in a maze. Where none do,
its factors fill in. But such a chain mixes fast, so there an iterative method is quick.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

_ROUNDING = 16 * np.finfo(np.float64).eps
_WIDEST_CUT = 500  # In states, for a chain of any size. A grid's is about the root of its size.
_ROUNDS = 40


def solve(chain: sparse.csr_array, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Return each state's value, given the chance of going on from each state to each other."""
    values, earns = np.zeros(len(rewards)), can_reach(chain, rewards != 0)
    if not earns.any():
        return values
    chain, rewards = chain[earns][:, earns], rewards[earns]
    system = sparse.eye_array(len(rewards), format="csr") - gamma * chain
    found = _iterated(system, rewards) if gamma and _would_fill_in(chain) else None
    values[earns] = linalg.splu(system.tocsc()).solve(rewards) if found is None else found
    return values


def can_reach(chain: sparse.csr_array, goals: np.ndarray) -> np.ndarray:
    """Return the states from which the chain may come to one of `goals`, a mask."""
    if goals.all() or not goals.any():
        return goals
    steps = csgraph.dijkstra(chain.T, indices=np.flatnonzero(goals), unweighted=True, min_only=True)
    return np.isfinite(steps)


def _would_fill_in(chain: sparse.csr_array) -> bool:
    """Return whether the links that lie on cycles are too many to order within a narrow band."""
    widest = max(_WIDEST_CUT, 4 * np.sqrt(chain.shape[0]))
    if chain.shape[0] <= widest:
        return False
    groups, links = csgraph.connected_components(chain, connection="strong")[1], chain.tocoo()
    is_hub = np.bincount(np.concatenate(links.coords), minlength=len(groups)) > 2 * widest
    sources, targets = links.coords
    counts = (groups[sources] == groups[targets]) & ~is_hub[sources] & ~is_hub[targets]
    cycles = sparse.csr_array((links.data[counts], (sources[counts], targets[counts])), links.shape)
    places = np.argsort(csgraph.reverse_cuthill_mckee(cycles))
    return bool(abs(places[sources[counts]] - places[targets[counts]]).max(initial=0) > widest)


def _iterated(system: sparse.csr_array, rewards: np.ndarray) -> np.ndarray | None:
    """Return values that satisfy every equation to rounding, or None if progress stops."""
    diagonal, sizes = system.diagonal(), abs(system)
    scaled = sparse.diags_array(1 / diagonal) @ system  # As if no state led to itself.
    # Near γ = 1 the level that all values share is the hard part, so it gets an unknown of its own:
    # a change is y + mean(y) / mean(leaks).
    leaks = scaled @ np.ones(len(rewards))
    share = leaks / leaks.mean()
    levelled = linalg.LinearOperator(
        scaled.shape, lambda y: scaled @ y + share * y.mean(), dtype=float
    )
    values, worst = np.zeros(len(rewards)), np.inf
    for _ in range(_ROUNDS):
        errors = rewards - system @ values
        # Each is judged on its own scale, so that tiny values keep their digits too.
        errors[abs(errors) <= _ROUNDING * (abs(rewards) + sizes @ abs(values))] = 0
        if not errors.any():
            return values
        before, worst = worst, abs(errors / diagonal).max()
        if not worst < 10 * before:
            return None
        y, _ = linalg.lgmres(levelled, errors / diagonal / worst, rtol=1e-6, maxiter=100)
        values += worst * (y + y.mean() / leaks.mean())
    return None
