"""The learning methods, one to a file."""

from typing import Any

from jaxrl.algorithms.actor_critic import ActorCritic
from jaxrl.algorithms.double_q_learning import DoubleQLearning
from jaxrl.algorithms.dqn import DQN
from jaxrl.algorithms.monte_carlo import MonteCarloControl, MonteCarloPrediction
from jaxrl.algorithms.ppo import PPO
from jaxrl.algorithms.pqn import PQN
from jaxrl.algorithms.q_learning import QLearning
from jaxrl.algorithms.reinforce import REINFORCE
from jaxrl.algorithms.sac import SAC
from jaxrl.algorithms.sarsa import SARSA
from jaxrl.algorithms.td3 import TD3
from jaxrl.algorithms.td_prediction import TDPrediction
from jaxrl.algorithms.trpo import TRPO

# By the names that the command line and `preset` use.
ALGORITHMS: dict[str, type[Any]] = {
    "monte-carlo-prediction": MonteCarloPrediction,
    "td-prediction": TDPrediction,
    "monte-carlo-control": MonteCarloControl,
    "sarsa": SARSA,
    "q-learning": QLearning,
    "double-q-learning": DoubleQLearning,
    "dqn": DQN,
    "pqn": PQN,
    "reinforce": REINFORCE,
    "actor-critic": ActorCritic,
    "trpo": TRPO,
    "ppo": PPO,
    "td3": TD3,
    "sac": SAC,
}
