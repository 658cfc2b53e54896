"""The runner. It alone knows about cores, devices, memory, time and files."""

from jaxrl.population.folder import load
from jaxrl.population.interrupts import Interrupted
from jaxrl.population.parallel import parallel
from jaxrl.population.result import Result
from jaxrl.population.runner import run

__all__ = ["Interrupted", "Result", "load", "parallel", "run"]
