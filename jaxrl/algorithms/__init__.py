"""The learning methods, one to a file."""

from typing import Any

from jaxrl.algorithms.dqn import DQN
from jaxrl.algorithms.ppo import PPO

# By the names that the command line and `preset` use.
ALGORITHMS: dict[str, type[Any]] = {"ppo": PPO, "dqn": DQN}

__all__ = ["ALGORITHMS", "DQN", "PPO"]
