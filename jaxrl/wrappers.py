"""Wrappers for any environment. `jaxrl.Wrapper` is their base, and that of your own."""

from jaxrl.core.environment import TimeLimit
from jaxrl.envs.wrappers import ActionRepeat, FrameStack, MapObservation, MapReward, Randomize

__all__ = ["ActionRepeat", "FrameStack", "MapObservation", "MapReward", "Randomize", "TimeLimit"]
