"""The runner. It alone knows about cores, devices, hosts, memory, time and files."""

from jaxrl.population.connection import connect
from jaxrl.population.hosts import HostLost
from jaxrl.population.interrupts import Interrupted
from jaxrl.population.parallel import parallel
from jaxrl.population.result import Result
from jaxrl.population.runner import run
from jaxrl.population.search import Range, random_search
from jaxrl.population.stored import load
from jaxrl.population.tuning import Tuned, tune

__all__ = [
    "HostLost",
    "Interrupted",
    "Range",
    "Result",
    "Tuned",
    "connect",
    "load",
    "parallel",
    "random_search",
    "run",
    "tune",
]
