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
from jaxrl.runs.identity import is_task_of, scored_task
from jaxrl.runs.result import Result, check_result
from jaxrl.training.points import env_part


class Agent(NamedTuple):
    number: int  # Counting through a result's flattened axes.
    policy: Policy
    env: Environment
    gamma: float | None


class Named(NamedTuple):
    """An environment that was built from `MODULE:NAME`, and lacks the run's parameters."""

    env: object


def agent_of(
    result: Result,
    number: int | None = None,
    *,
    env: object = None,
    env_params: Keywords | None = None,
    best: bool = False,
) -> Agent:
    """Return one agent, by default the one with the top score, and the task that it was scored on.

    `env` and `env_params` change the task, as they do for `rescore`. With `best`, the policy is
    that of the agent's best evaluation. It raises for an agent that diverged.
    """
    check_result(result)
    number = healthy_agent(result, number, best)
    setting = number // result.config["num_seeds"]
    task, _ = task_of(result, setting, env, env_params or {})
    gamma = (result.config["hyperparameters"] | result.settings[setting]).get("gamma")
    return Agent(number, policy_of(result, number, best), task, gamma)


def agent_number(result: Result, number: object) -> int:
    return values.whole("agent", number, 0, result.returns.size - 1)


def healthy_agent(result: Result, number: int | None, best: bool = False) -> int:
    """Return the number that was asked for, or else the top agent's. Raise if it diverged."""
    scores, diverged = result.scores, result.diverged
    if best and result.best_returns is not None:
        scores, diverged = result.best_returns, np.isnan(result.best_returns)
    top = np.nan_to_num(scores, nan=-np.inf).argmax()
    number = agent_number(result, top if number is None else number)
    if diverged.flat[number]:
        raise JaxrlError(f"Agent {number} diverged, so its policy is of no use.")
    return number


def policy_of(result: Result, number: int, best: bool = False) -> Policy:
    index = tuple(map(int, np.unravel_index(number, result.returns.shape)))
    return result.best_policy(index) if best else result.policy(index)


def task_of(
    result: Result, setting: int, source: object, given: Keywords
) -> tuple[Environment, Keywords]:
    """Return the environment that one of a run's settings was scored on, and its swept parameters.

    `source` is what `make` takes, or None for the run's own id. `given` changes parameters. Another
    environment than the run's takes none of its parameters, and one that is built keeps its own.
    """
    config = scored_task(result.provenance | result.config)
    point = {} if config["eval_env"] else env_part(result.settings[setting])
    if isinstance(source, Environment):
        swept = {n: v for n, v in point.items() if n in source.params and n not in given}
        return source.with_params(**swept, **given), swept
    if isinstance(source, Named):
        source = source.env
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
        if "frame_stack" in takes:  # It has its frames already, perhaps inside a wrapper.
            source = make(source).with_params(frame_stack=stored.pop("frame_stack", 1))
    env = make(source, **stored)
    if not is_id and not is_task_of(config, env):
        notify(f"This {env.name} is not the {config['env']} of the run: its code differs.")
    if building := {n: v for n, v in given.items() if n not in env.params}:
        env = make(source, **stored | building)
    # The rest are changed as in training, so that those which follow from them change too.
    swept = {n: v for n, v in point.items() if n not in given}
    return env.with_params(**swept, **{n: v for n, v in given.items() if n not in building}), swept


def stored_params(config: Keywords) -> Keywords:
    """Return a run's environment parameters, without the objects that JSON could not hold."""
    return {
        name: float(value) if value in ("inf", "-inf") else value
        for name, value in config["env_params"].items()
        if not str(value).startswith("<")
    }
