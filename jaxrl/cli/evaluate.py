"""Score the policies in a run folder on fresh episodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.environments import ENV, GREEDY, agent_number, env_of_run
from jaxrl.cli.parsing import Parser
from jaxrl.cli.tables import print_ranking, print_rows, score_rows
from jaxrl.cli.user_code import NETWORK, network_named
from jaxrl.core import trees, values
from jaxrl.core.settings import Field
from jaxrl.policies.policy import usable
from jaxrl.population import load, parallel
from jaxrl.training import checks
from jaxrl.training.evaluation import evaluate, fresh_key

_FIELDS = {
    "episodes": Field(int, 32, "Episodes for each agent."),
    "greedy": GREEDY,
    "seed": Field(int, 0, "The seed of the episodes."),
    "agent": Field(int, None, "Score only this agent, counting from 0."),
    "env": ENV,
    "network": NETWORK,
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("eval", __doc__)
    parser.add_argument("folder", metavar="DIR", default=None, help="The run folder.")
    parser.add_env_params()
    parser.add_fields("evaluation", _FIELDS, {})
    flags = parser.read(argv)
    episodes, greedy, seed, agent, name, network = parser.values(flags, _FIELDS)
    result = load(flags["folder"], network_named(network))
    config, count = result.config, result.returns.size
    greedy = config["eval_greedy"] if greedy is None else values.flag("greedy", greedy)
    seed = values.seed(seed)
    wanted = np.ones(count, bool)
    if agent is not None:
        wanted = np.arange(count) == agent_number(result, agent)

    use_compilation_cache()
    seeds, returns, thresholds = config["num_seeds"], np.full(count, np.nan), set()
    for stack in result.stacks:
        agents = (stack.settings[:, None] * seeds + np.arange(seeds)).ravel()
        if not len(chosen := np.flatnonzero(wanted[agents])):
            continue
        settings = agents[chosen] // seeds
        env, swept = env_of_run(result, settings[0], name, flags.get("env_params", {}))
        # Within a stack only floats differ, so each agent's can be traced.
        columns = {n: np.array([result.settings[s][f"env.{n}"] for s in settings]) for n in swept}
        columns = {n: v.astype(np.float32) for n, v in columns.items() if (v != v[0]).any()}

        def score(policy: Any, params: Any, index: jax.Array, env: Any = env) -> jax.Array:
            own_key, own_env = fresh_key(seed, index), env.with_params(**params)
            return evaluate(policy, own_env, own_key, episodes, greedy).returns.mean()

        policies = trees.take(stack.policies, np.divmod(chosen, seeds))
        checks.check_fits("The policy", usable(trees.take(policies, 0)).spec, env)
        returns[agents[chosen]] = parallel(score)(policies, columns, agents[chosen] % seeds)
        thresholds.add(result.solved_return if columns else env.solved_return)
    returns[result.diverged.ravel()] = np.nan

    print(f"{config['algorithm']} from {result.out}, on {env.name}")
    threshold = thresholds.pop() if len(thresholds) == 1 else None
    counted = f"{count:,}" if agent is None else f"number {agent}, of {count:,}"
    rows = score_rows(returns[wanted], threshold, episodes, greedy)
    ranked = agent is None and len(result.settings) > 1
    print_rows([("Agents", counted), *(rows[:1] if ranked else rows)])
    if ranked:
        scored = returns.reshape(result.returns.shape)
        fresh = dataclasses.replace(result, returns=scored, solved_return=threshold)
        print_ranking(fresh)
    return 0
