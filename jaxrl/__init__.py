"""Reinforcement learning in JAX: write one agent as pure functions, and train thousands."""

from jaxrl import ops
from jaxrl.algorithms import DQN, PPO
from jaxrl.core.errors import JaxrlError
from jaxrl.core.mdp import MDP
from jaxrl.envs import make
from jaxrl.policies import Policy, load_policy
from jaxrl.policies.storage import storable
from jaxrl.population import Result, load, parallel, run
from jaxrl.presets import preset
from jaxrl.training import Trained, evaluate, train

__all__ = [
    "DQN",
    "MDP",
    "PPO",
    "JaxrlError",
    "Policy",
    "Result",
    "Trained",
    "evaluate",
    "load",
    "load_policy",
    "make",
    "ops",
    "parallel",
    "preset",
    "run",
    "storable",
    "train",
]
