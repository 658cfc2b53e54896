"""Scoring a finished run's policies again, on fresh episodes."""

import collections
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import trees, values
from jaxrl.core.environment import Environment
from jaxrl.core.types import Keywords
from jaxrl.execution.parallel import parallel
from jaxrl.policies.policy import Policy, usable
from jaxrl.runs.analysis.agents import agent_number, task_of
from jaxrl.runs.result import Result, check_result
from jaxrl.training import checks
from jaxrl.training.evaluation import evaluate, fresh_key


class Scores(NamedTuple):
    returns: np.ndarray  # Shaped like the result's, or () for one agent. NaN if it diverged.
    solved_return: float | None
    info: dict[str, np.ndarray]  # As in `Result.eval_info`.
    env: str  # The name of the task that was played.
    greedy: bool


def rescore(
    result: Result,
    *,
    episodes: int = 32,
    greedy: bool | None = None,
    seed: int = 0,
    agent: int | None = None,
    env: object = None,
    env_params: Keywords | None = None,
    best: bool = False,
) -> Scores:
    """Return each agent's mean return on episodes that no run has played, or only one `agent`'s.

    A sweep's settings share the episodes. By default, agents act as in the run's own evaluation, on
    the same task. `env` is another id, or your own environment if the run used one. With `best`,
    each plays the policy of its best evaluation.

    >>> import jaxrl
    >>> result = jaxrl.run(jaxrl.QLearning(), jaxrl.make("Maze", layout="S..G"), 1000)
    >>> rescore(result).returns.tolist()
    [-3.0]
    >>> bool(rescore(result, env_params={"slip": 0.5}).returns[0] < -3)
    True
    """
    check_result(result)
    greedy = result.config["eval_greedy"] if greedy is None else values.flag("greedy", greedy)
    seed, seeds, count = values.seed(seed), result.config["num_seeds"], result.returns.size
    wanted = np.arange(count) if agent is None else [agent_number(result, agent)]
    scores: dict[str, np.ndarray] = collections.defaultdict(lambda: np.full(count, np.nan))
    thresholds, diverged = set(), result.diverged
    if values.flag("best", best):
        result.best_policy()  # This raises if the run kept none.
        diverged = np.isnan(np.asarray(result.best_returns))
    for stack in result.best_stacks if best else result.stacks:
        numbers = (stack.settings[:, None] * seeds + np.arange(seeds)).ravel()
        if not len(chosen := np.flatnonzero(np.isin(numbers, wanted))):
            continue
        settings, indices = np.divmod(numbers[chosen], seeds)
        task, swept = task_of(result, settings[0], env, env_params or {})
        # Within a stack only floats differ, so each agent's can be traced.
        columns = {n: np.array([result.settings[s][f"env.{n}"] for s in settings]) for n in swept}
        columns = {n: v.astype(np.float32) for n, v in columns.items() if (v != v[0]).any()}

        def score(
            policy: Policy, params: Keywords, index: Array, task: Environment = task
        ) -> dict[str, Array]:
            key, task = fresh_key(seed, index), task.with_params(**params)
            played = evaluate(policy, task, key, episodes, greedy)
            return {"return": played.returns.mean()} | jax.tree.map(jnp.nanmean, played.info)

        policies = trees.take(stack.policies, np.divmod(chosen, seeds))
        checks.check_fits("The policy", usable(trees.take(policies, 0)).spec, task)
        for name, own in parallel(score)(policies, columns, indices).items():
            scores[name][numbers[chosen]] = own
        thresholds.add(result.solved_return if columns else task.solved_return)
    shape = result.returns.shape if agent is None else ()
    info = {
        n: np.where(diverged.ravel(), np.nan, x)[wanted].reshape(shape) for n, x in scores.items()
    }
    threshold = thresholds.pop() if len(thresholds) == 1 else None
    return Scores(info.pop("return"), threshold, info, task.name, greedy)
