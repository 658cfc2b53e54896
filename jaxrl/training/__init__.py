"""The one training loop, and evaluation. Both are pure, and written for a single agent."""

from jaxrl.training.episodes import record_episodes
from jaxrl.training.evaluation import Evaluation, evaluate
from jaxrl.training.loop import Trained, train

__all__ = ["Evaluation", "Trained", "evaluate", "record_episodes", "train"]
