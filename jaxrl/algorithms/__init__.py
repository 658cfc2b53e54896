"""The learning methods, one to a file."""

from jaxrl.algorithms.base import Learner
from jaxrl.algorithms.dqn import DQN
from jaxrl.algorithms.ppo import PPO

# By the names that the command line and `preset` use.
ALGORITHMS: dict[str, type[Learner]] = {"ppo": PPO, "dqn": DQN}

__all__ = ["ALGORITHMS", "DQN", "PPO"]
