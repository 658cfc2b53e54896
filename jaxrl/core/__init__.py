"""Protocols, spaces, settings and errors. These are the names that an algorithm's file needs."""

from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Mean, Metrics, Transition
from jaxrl.core.settings import Settings, setting, when
from jaxrl.core.spaces import Spec
from jaxrl.core.trees import flatten_batch
from jaxrl.core.types import Memory, Observation, Params, Scalar

__all__ = [
    "Clock",
    "JaxrlError",
    "Mean",
    "Memory",
    "Metrics",
    "Observation",
    "Params",
    "Scalar",
    "Settings",
    "Spec",
    "Transition",
    "flatten_batch",
    "setting",
    "when",
]
