"""Score the policies in a run folder on fresh episodes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.environments import env_of_run
from jaxrl.cli.parsing import Parser, typed
from jaxrl.cli.tables import print_rows, score_rows
from jaxrl.core import values
from jaxrl.core.settings import Field
from jaxrl.population import load, parallel
from jaxrl.training import evaluate

_FIELDS = {
    "episodes": Field(int, 32, "Episodes for each agent."),
    "greedy": Field(bool, None, "Act greedily; --no-greedy samples. By default, as the run did."),
    "seed": Field(int, 0, "The seed of the episodes."),
    "agent": Field(int, None, "Score only this agent, counting from 0."),
    "env": Field(str, None, "Another id, or MODULE:CLASS if the run used your own environment."),
}


def main(argv: Sequence[str]) -> int:
    parser = Parser("eval", __doc__)
    parser.add_argument("folder", metavar="DIR", default=None, help="The run folder.")
    parser.add_env_params()
    parser.add_fields("evaluation", _FIELDS, {})
    flags = parser.read(argv)
    result = load(flags["folder"])
    config, count = result.config, result.returns.size
    episodes, greedy, seed, agent, name = (
        typed(field, flags.get(key, field.default)) for key, field in _FIELDS.items()
    )
    greedy = config["eval_greedy"] if greedy is None else values.flag("greedy", greedy)
    key = jax.random.key(values.whole("seed", seed, 0, 2**32 - 1))
    chosen = np.arange(count) if agent is None else [values.whole("agent", agent, 0, count - 1)]

    env, swept = env_of_run(result, name, flags.get("env_params", {}))

    def score(policy: Any, params: dict[str, Any], index: jax.Array) -> jax.Array:
        own_key = jax.random.fold_in(key, index)
        return evaluate(policy, env.with_params(**params), own_key, episodes, greedy).returns.mean()

    axes = result.returns.ndim
    policies = jax.tree.map(lambda x: x.reshape(count, *x.shape[axes:]), result.policies)
    use_compilation_cache()
    returns: Any = parallel(score)(
        *jax.tree.map(lambda x: x[chosen], (policies, swept, np.arange(count)))
    )
    returns = np.where(result.diverged.ravel()[chosen], np.nan, returns)
    print(f"{config['algorithm']} from {result.out}, on {env.name}")
    agents = f"{count:,}" if agent is None else f"number {agent}, of {count:,}"
    threshold = result.solved_return if swept else env.solved_return
    print_rows([("Agents", agents), *score_rows(returns, threshold, episodes, greedy)])
    return 0
