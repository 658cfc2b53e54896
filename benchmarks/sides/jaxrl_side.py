"""jaxrl, through `run`, the command line, `parallel` or a bare `jit(vmap(train))`."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax

import jaxrl
from benchmarks.side import Timing, timed
from benchmarks.workloads import EVAL_EPISODES, Workload
from jaxrl import cli
from jaxrl.algorithms import ALGORITHMS
from jaxrl.core.settings import fields_of
from jaxrl.core.values import show
from jaxrl.execution.tiles import over_tile


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    env = jaxrl.make(work.env)
    algo: Any
    algo, steps = ALGORITHMS[work.algorithm](**work.settings), work.total_steps
    if work.name in ("solve", "score"):
        algo, steps, _ = jaxrl.preset(work.algorithm, work.env)
    episodes = 1 if work.env.startswith("ale/") else EVAL_EPISODES  # A game is long.

    def through_run(seed: int) -> Timing:
        options: Any = dict(num_seeds=work.agents, seed=seed, eval_episodes=episodes)
        return _timing(jaxrl.run(algo, env, steps, **options))

    def through_command(seed: int) -> Timing:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            cli.main(
                [*command(work), f"--seed={seed}", f"--eval-episodes={episodes}", "--out", out]
            )
            return _timing(jaxrl.load(out))

    if side in ("jaxrl", "jaxrl-command"):
        return through_run if side == "jaxrl" else through_command

    def learn(key: jax.Array) -> jaxrl.Trained:
        return jaxrl.train(algo, env, key, steps)

    def keys(seed: int) -> jax.Array:
        return jax.block_until_ready(jax.random.split(jax.random.key(seed), work.agents))

    began = time.perf_counter()
    if side == "jaxrl-parallel":
        many = jaxrl.parallel(learn)
        jax.block_until_ready(many(keys(0)))  # It compiles in its first call.
    else:
        # On both sides a lone agent goes without vmap, as users run one.
        many = jax.jit(over_tile(learn, [True])).lower(keys(0)).compile()
    compile_seconds = time.perf_counter() - began
    score = jaxrl.parallel(
        lambda policy, key: jaxrl.evaluate(policy, env, key, episodes=episodes).returns.mean()
    )

    def directly(seed: int) -> Timing:
        trained, seconds = timed(many, keys(seed))
        compiling = compile_seconds - seconds * (side == "jaxrl-parallel")
        return Timing(compiling, seconds, trained.steps_per_agent, score(trained.policy, keys(1)))

    return directly


def command(work: Workload) -> list[str]:
    """Return the words after `jaxrl`. Every field is given, so that no preset has a say."""
    algo = ALGORITHMS[work.algorithm](**work.settings)
    settings = {name: getattr(algo, name) for name in fields_of(type(algo))}
    settings |= dict(env=work.env, total_steps=work.total_steps, num_seeds=work.agents)
    return ["train", work.algorithm, *(f"--{n}={show(v)}" for n, v in settings.items())]


def _timing(result: jaxrl.Result) -> Timing:
    return Timing(
        result.compile_seconds, result.train_seconds, result.steps_per_agent, result.returns
    )
