"""Brax, Navix and Jumanji. Each is imported only when one of its ids is asked for.

None of their auto-reset or time-limit wrappers is used. The loop resets, and the adapter counts.
"""

from jaxrl.core.errors import match
from jaxrl.envs.suites.brax import Brax
from jaxrl.envs.suites.jumanji import Jumanji
from jaxrl.envs.suites.navix import Navix
from jaxrl.envs.suites.task import Task

SUITES: dict[str, type[Task]] = {task.suite: task for task in (Brax, Navix, Jumanji)}


def suite_of(name: str) -> type[Task] | None:
    suite, slash, _ = str(name).partition("/")
    return SUITES.get(suite.strip().lower()) if slash else None


def canonical_id(suite: type[Task], name: str) -> str:
    own = name.partition("/")[2]
    own = own[6:] if own.lower().startswith("navix-") else own
    return f"{suite.suite}/{match(f'{suite.suite} environment', own, suite.names())}"
