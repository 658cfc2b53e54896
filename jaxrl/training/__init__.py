"""The one training loop, and evaluation. Both are pure, and written for a single agent."""

from jaxrl.training.agent import Trained, train
from jaxrl.training.episodes import record_episodes
from jaxrl.training.evaluation import Evaluation, evaluate, rollout

__all__ = ["Evaluation", "Trained", "evaluate", "record_episodes", "rollout", "train"]
