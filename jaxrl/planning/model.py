"""An MDP as sparse matrices, with the two Bellman operations: backing up, and solving."""

import copy
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxrl.core.mdp import MDP
from jaxrl.planning.linear import can_reach, solve

# Discounting this faint changes no float32 value, yet makes every return finite.
ALMOST_ONE = 1 - 1e-9


class Model:
    """Action values and policies are [actions, states] here, so a max over actions is fast."""

    def __init__(self, mdp: MDP) -> None:
        chances = np.asarray(mdp.probabilities, np.float64).clip(0)
        chances /= chances.sum(-1, keepdims=True)  # Three thirds in float32 are more than 1.
        self.num_states, self.num_actions, _ = chances.shape
        self.rewards = np.ascontiguousarray((chances * mdp.rewards).sum(-1).T)
        self.endings = (chances * mdp.terminated).sum(-1).T  # The chance of terminating.
        s, a, k = np.nonzero((chances > 0) & ~np.asarray(mdp.terminated))
        # Row a·states + s holds the chance of going on from (s, a) to each state.
        self.onward = sparse.csr_array(
            (chances[s, a, k], (a * self.num_states + s, mdp.next_states[s, a, k])),
            shape=(self.rewards.size, self.num_states),
        )

    def centred(self, gamma: float) -> Self:
        """Return a model with the same best actions, whose commonest reward c is 0.

        Far from a goal, values crowd towards c / (1 − γ) until rounding hides which way is better.
        Here every value is less by that much, so they shrink towards 0 and keep their digits.
        """
        if gamma > 0.9999:  # The offset would cost more digits than it saves.
            return self
        rewards, counts = np.unique(self.rewards.round(12), return_counts=True)
        common, model = rewards[counts.argmax()], copy.copy(self)
        excess = np.where(self.rewards.round(12) == common, 0, self.rewards - common)
        model.rewards = excess - gamma * self.endings * common / (1 - gamma)
        return model

    def expect(self, values: np.ndarray) -> np.ndarray:
        """Return Σ p(s′ | s, a) v(s′)."""
        return (self.onward @ values).reshape(self.rewards.shape)

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Return q(s, a) = r(s, a) + γ Σ p(s′ | s, a) v(s′)."""
        return self.rewards + self.expect(values if gamma == 1 else gamma * values)

    def evaluate(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """Return the v that solves v = r_π + γ P_π v."""
        a, s = np.nonzero(policy)
        mixing = sparse.csr_array(
            (policy[a, s], (s, a * self.num_states + s)), shape=(self.num_states, policy.size)
        )
        chain, rewards = mixing @ self.onward, (policy * self.rewards).sum(0)
        if gamma < 1:
            return solve(chain, rewards, gamma)
        return _total_rewards(chain, rewards, may_end=(policy * self.endings).any(0))


def _total_rewards(chain: sparse.csr_array, rewards: np.ndarray, may_end: np.ndarray) -> np.ndarray:
    """Return undiscounted values. A trap is a set of states that is never left and never ends."""
    _, groups = csgraph.connected_components(chain, connection="strong")
    sources, targets = chain.nonzero()
    leaky = np.union1d(groups[sources[groups[sources] != groups[targets]]], groups[may_end])
    trapped = ~np.isin(groups, leaky)

    # A trap is worth 0 if it pays nothing. Otherwise the sign of its average reward decides.
    net, gross = np.zeros((2, len(rewards)))
    for total, paid in (net, rewards), (gross, abs(rewards)):
        total[trapped] = solve(chain[trapped][:, trapped], paid[trapped], ALMOST_ONE)
    rises = can_reach(chain, (gross > 0) & (net > -1e-6 * gross))
    falls = can_reach(chain, (gross > 0) & (net < 1e-6 * gross))

    values = np.select([rises & falls, rises, falls], [np.nan, np.inf, -np.inf], 0.0)
    rest = ~(trapped | rises | falls)
    values[rest] = solve(chain[rest][:, rest], rewards[rest], 1)
    return values
