"""Every public name of `jaxrl`."""

from jaxrl import ops
from jaxrl.algorithms import (
    DQN,
    PPO,
    PQN,
    REINFORCE,
    SAC,
    SARSA,
    TD3,
    TRPO,
    ActorCritic,
    DoubleQLearning,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    TDPrediction,
)
from jaxrl.core.environment import Environment, Outcome, Wrapper
from jaxrl.core.errors import JaxrlError
from jaxrl.core.mdp import MDP
from jaxrl.core.protocols import Mean, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Box, Discrete, Masked, MultiDiscrete, Spec
from jaxrl.envs import make
from jaxrl.planning import policy_evaluation, policy_iteration, value_iteration
from jaxrl.policies import Policy, load_policy
from jaxrl.policies.storage import storable
from jaxrl.population import (
    HostLost,
    Interrupted,
    Range,
    Result,
    Tuned,
    connect,
    load,
    parallel,
    random_search,
    run,
    tune,
)
from jaxrl.presets import preset
from jaxrl.report import draw, render, stats
from jaxrl.training import Trained, evaluate, record_episodes, train

__all__ = [
    "DQN",
    "MDP",
    "PPO",
    "PQN",
    "REINFORCE",
    "SAC",
    "SARSA",
    "TD3",
    "TRPO",
    "ActorCritic",
    "Box",
    "Discrete",
    "DoubleQLearning",
    "Environment",
    "HostLost",
    "Interrupted",
    "JaxrlError",
    "Masked",
    "Mean",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "MultiDiscrete",
    "Outcome",
    "Policy",
    "QLearning",
    "Range",
    "Result",
    "Spec",
    "TDPrediction",
    "Trained",
    "Transition",
    "Tuned",
    "Wrapper",
    "connect",
    "draw",
    "evaluate",
    "load",
    "load_policy",
    "make",
    "ops",
    "parallel",
    "policy_evaluation",
    "policy_iteration",
    "preset",
    "random_search",
    "record_episodes",
    "render",
    "run",
    "setting",
    "stats",
    "storable",
    "train",
    "tune",
    "value_iteration",
]
