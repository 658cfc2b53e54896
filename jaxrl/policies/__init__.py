"""What a trained agent is: it acts, values states, and is saved and loaded."""

from jaxrl.policies.neural import ActorPolicy, NeuralPolicy, QPolicy, TwinCriticPolicy
from jaxrl.policies.policy import Policy, action_noise, load_policy
from jaxrl.policies.recurrent import RecurrentInput, RecurrentPolicy
from jaxrl.policies.tables import QTablePolicy, TablePolicy

__all__ = [
    "ActorPolicy",
    "NeuralPolicy",
    "Policy",
    "QPolicy",
    "QTablePolicy",
    "RecurrentInput",
    "RecurrentPolicy",
    "TablePolicy",
    "TwinCriticPolicy",
    "action_noise",
    "load_policy",
]
