"""The learning methods, one to a file, by family."""

from jaxrl.algorithms.continuous.crossq import CrossQ
from jaxrl.algorithms.continuous.sac import SAC
from jaxrl.algorithms.continuous.td3 import TD3
from jaxrl.algorithms.continuous.tqc import TQC
from jaxrl.algorithms.policy_gradient.actor_critic import ActorCritic
from jaxrl.algorithms.policy_gradient.ppo import PPO
from jaxrl.algorithms.policy_gradient.reinforce import REINFORCE
from jaxrl.algorithms.policy_gradient.trpo import TRPO
from jaxrl.algorithms.tabular.double_q_learning import DoubleQLearning
from jaxrl.algorithms.tabular.monte_carlo import MonteCarloControl, MonteCarloPrediction
from jaxrl.algorithms.tabular.q_learning import QLearning
from jaxrl.algorithms.tabular.sarsa import SARSA
from jaxrl.algorithms.tabular.td_prediction import TDPrediction
from jaxrl.algorithms.value_based.c51 import C51
from jaxrl.algorithms.value_based.dqn import DQN
from jaxrl.algorithms.value_based.iqn import IQN
from jaxrl.algorithms.value_based.pqn import PQN
from jaxrl.algorithms.value_based.qr_dqn import QRDQN
from jaxrl.core.settings import Settings

# By the names that the command line and `preset` use.
ALGORITHMS: dict[str, type[Settings]] = {
    "monte-carlo-prediction": MonteCarloPrediction,
    "td-prediction": TDPrediction,
    "monte-carlo-control": MonteCarloControl,
    "sarsa": SARSA,
    "q-learning": QLearning,
    "double-q-learning": DoubleQLearning,
    "dqn": DQN,
    "c51": C51,
    "qr-dqn": QRDQN,
    "iqn": IQN,
    "pqn": PQN,
    "reinforce": REINFORCE,
    "actor-critic": ActorCritic,
    "trpo": TRPO,
    "ppo": PPO,
    "td3": TD3,
    "sac": SAC,
    "tqc": TQC,
    "crossq": CrossQ,
}
