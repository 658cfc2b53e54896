"""What a trained agent is: it acts, values states, and is saved and loaded."""

from jaxrl.policies.distributional import (
    CategoricalPolicy,
    DistributionalPolicy,
    ImplicitQuantilePolicy,
    QuantilePolicy,
)
from jaxrl.policies.neural import (
    ActorPolicy,
    NeuralPolicy,
    QPolicy,
    QuantileCriticPolicy,
    TwinCriticPolicy,
)
from jaxrl.policies.policy import Policy, action_noise, load_policy
from jaxrl.policies.recurrent import RecurrentInput, RecurrentPolicy, RecurrentQPolicy
from jaxrl.policies.tables import QTablePolicy, TablePolicy

__all__ = [
    "ActorPolicy",
    "CategoricalPolicy",
    "DistributionalPolicy",
    "ImplicitQuantilePolicy",
    "NeuralPolicy",
    "Policy",
    "QPolicy",
    "QTablePolicy",
    "QuantileCriticPolicy",
    "QuantilePolicy",
    "RecurrentInput",
    "RecurrentPolicy",
    "RecurrentQPolicy",
    "TablePolicy",
    "TwinCriticPolicy",
    "action_noise",
    "load_policy",
]
