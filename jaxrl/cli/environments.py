"""Building the environment that `--env` names."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl.cli.user_code import imported
from jaxrl.core import values
from jaxrl.core.environment import Environment
from jaxrl.core.errors import JaxrlError, notify
from jaxrl.core.settings import Field
from jaxrl.envs import canonical_id, make
from jaxrl.envs.task import LIMIT
from jaxrl.policies import Policy
from jaxrl.population import Result
from jaxrl.population.identity import is_task_of
from jaxrl.population.sweep import env_part

AGENT = Field(int, None, "Which agent, counting from 0. By default, the one that scored best.")
GREEDY = Field(bool, None, "Act greedily; --no-greedy samples. By default, as the run did.")
ENV = Field(str, None, "Another id, or MODULE:CLASS if the run used your own environment.")


def is_users_own(name: str) -> bool:
    return ":" in name


def build_env(name: str, params: dict[str, Any]) -> Environment:
    """Return the environment with an id, or the one that `MODULE:NAME` builds or is."""
    if not is_users_own(name):
        return make(name, **params)
    return make(imported(name, call=True), **params)


def env_of_run(
    result: Result, setting: int, name: str | None, given: dict[str, Any]
) -> tuple[Environment, dict[str, Any]]:
    """Return the environment of one of a run's settings, and the swept parameters that it has.

    `name` and `given` change it. Another environment takes none of the run's parameters.
    """
    config = result.config
    if name is None and not config["env_is_built_in"]:
        raise JaxrlError(
            f"This run used your own {config['env']}. Name it, or a function that builds it: "
            "--env MODULE:CLASS."
        )
    name = name or config["env"]
    is_id_of_run = not is_users_own(name) and canonical_id(name) == config["env"]
    same = is_id_of_run if config["env_is_built_in"] else is_users_own(name)
    if not same:
        return build_env(name, given), {}
    stored = {
        n: v for n, v in stored_params(config).items() if n != "layout" or "file" not in given
    }
    swept = {n: v for n, v in env_part(result.settings[setting]).items() if n not in given}
    if is_users_own(name):  # What it was built with is no parameter, and is in its own code.
        takes = build_env(name, {n: v for n, v in stored.items() if n == LIMIT}).params
        stored = {n: v for n, v in stored.items() if n in takes or n == "frame_stack"}
    env = build_env(name, stored)
    if is_users_own(name) and not is_task_of(result.provenance | config, env):
        notify(f"{name} is not the {config['env']} that this run trained on: its code differs.")
    if building := {n: v for n, v in given.items() if n not in env.params}:
        env = build_env(name, stored | building)
    # The rest are changed as in training, so that those which follow from them change too.
    return env.with_params(**swept, **{n: v for n, v in given.items() if n not in building}), swept


class Agent(NamedTuple):
    number: int
    policy: Policy
    env: Environment
    gamma: float | None


def agent_number(result: Result, number: Any) -> int:
    return values.whole("agent", number, 0, result.returns.size - 1)


def healthy_agent(result: Result, number: Any) -> int:
    """Return the agent that was asked for, or else the best, unless it diverged."""
    number = np.nan_to_num(result.returns, nan=-np.inf).argmax() if number is None else number
    number = agent_number(result, number)
    if result.diverged.flat[number]:
        raise JaxrlError(f"Agent {number} diverged, so its policy is of no use.")
    return number


def policy_of(result: Result, number: int) -> Policy:
    return result.policy(tuple(map(int, np.unravel_index(number, result.returns.shape))))


def agent_of_run(
    result: Result, number: Any, name: str | None = None, given: dict[str, Any] | None = None
) -> Agent:
    """Return one agent, counting through a result's flattened axes, with its own environment."""
    number = agent_number(result, number)
    setting = number // result.config["num_seeds"]
    env, _ = env_of_run(result, setting, name, given or {})
    gamma = (result.config["hyperparameters"] | result.settings[setting]).get("gamma")
    return Agent(number, policy_of(result, number), env, gamma)


def stored_params(config: dict[str, Any]) -> dict[str, Any]:
    """Return the run's environment parameters, less those that the config could not spell."""
    return {
        name: float(value) if value in ("inf", "-inf") else value
        for name, value in config["env_params"].items()
        if not str(value).startswith("<")
    }
