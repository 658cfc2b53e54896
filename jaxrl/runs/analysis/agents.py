"""One agent of a finished run, with the task that it trained on."""

from typing import NamedTuple

import numpy as np

from jaxrl.core import values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.types import Keywords
from jaxrl.envs import canonical_id, make
from jaxrl.envs.task import LIMIT
from jaxrl.policies import Policy
from jaxrl.runs.identity import is_task_of
from jaxrl.runs.result import Result
from jaxrl.training.points import env_part


class Agent(NamedTuple):
    number: int  # Counting through a result's flattened axes.
    policy: Policy
    env: Environment
    gamma: float | None


def agent_of(
    result: Result,
    number: int | None = None,
    *,
    env: object = None,
    env_params: Keywords | None = None,
) -> Agent:
    """Return one agent, by default the best, with its own task. It raises for one that diverged.

    `env` and `env_params` change the task, as they do for `rescore`.
    """
    number = healthy_agent(result, number)
    setting = number // result.config["num_seeds"]
    task, _ = task_of(result, setting, env, env_params or {})
    gamma = (result.config["hyperparameters"] | result.settings[setting]).get("gamma")
    return Agent(number, policy_of(result, number), task, gamma)


def agent_number(result: Result, number: object) -> int:
    return values.whole("agent", number, 0, result.returns.size - 1)


def healthy_agent(result: Result, number: int | None) -> int:
    """Return the number that was asked for, or else the best agent's. Raise if it diverged."""
    best = np.nan_to_num(result.returns, nan=-np.inf).argmax()
    number = agent_number(result, best if number is None else number)
    if result.diverged.flat[number]:
        raise JaxrlError(f"Agent {number} diverged, so its policy is of no use.")
    return number


def policy_of(result: Result, number: int) -> Policy:
    return result.policy(tuple(map(int, np.unravel_index(number, result.returns.shape))))


def task_of(
    result: Result, setting: int, source: object, given: Keywords
) -> tuple[Environment, Keywords]:
    """Return the environment of one of a run's settings, and the swept parameters that it has.

    `source` is what `make` takes, or None for the run's own id. `given` changes parameters. Another
    environment than the run's takes none of its parameters.
    """
    config = result.config
    if source is None and not config["env_is_built_in"]:
        raise JaxrlError(
            f"This run used your own {config['env']}. Name it, or a function that builds it: "
            "--env MODULE:CLASS (env= in Python)."
        )
    source = config["env"] if source is None else source
    is_id = isinstance(source, str)
    is_id_of_run = is_id and canonical_id(str(source)) == config["env"]
    if not (is_id_of_run if config["env_is_built_in"] else not is_id):
        return make(source, **given), {}

    stored = stored_params(config)
    if "file" in given:
        stored.pop("layout", None)
    if not is_id:  # What it was built with is no parameter: it is in the user's own code.
        takes = make(source, **{n: v for n, v in stored.items() if n == LIMIT}).params
        stored = {n: v for n, v in stored.items() if n in takes or n == "frame_stack"}
    env = make(source, **stored)
    if not is_id and not is_task_of(result.provenance | config, env):
        notify(f"This {env.name} is not the {config['env']} of the run: its code differs.")
    if building := {n: v for n, v in given.items() if n not in env.params}:
        env = make(source, **stored | building)
    # The rest are changed as in training, so that those which follow from them change too.
    swept = {n: v for n, v in env_part(result.settings[setting]).items() if n not in given}
    return env.with_params(**swept, **{n: v for n, v in given.items() if n not in building}), swept


def stored_params(config: Keywords) -> Keywords:
    """Return a run's environment parameters, without the objects that JSON could not hold."""
    return {
        name: float(value) if value in ("inf", "-inf") else value
        for name, value in config["env_params"].items()
        if not str(value).startswith("<")
    }
