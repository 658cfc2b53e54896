"""A finite Markov decision process, as a table."""

from flax import struct
from jax import Array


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

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probabilities.shape[-2]
