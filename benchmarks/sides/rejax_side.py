"""Rejax: as documented, `jit(vmap(train))`, or sharded by hand with `pmap` over the cores."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from benchmarks.side import Timing
from benchmarks.workloads import EVAL_EPISODES, Workload


def prepare(side: str, name: str, work: Workload, agents: int) -> Callable[[int], Timing]:
    shape: tuple[int, ...] = (agents,)
    if side == "rejax-sharded":
        jax.config.update("jax_num_cpu_devices", int(os.environ["BENCHMARK_CORES"]))
        shards = math.gcd(agents, jax.local_device_count())
        shape = (shards, agents // shards)
    algo = _create(work)

    def one(key: jax.Array) -> Any:
        state, _ = algo.train(key)
        return (state.actor_ts if work.algorithm == "ppo" else state.q_ts).params

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.PRNGKey(seed), agents).reshape(*shape, 2)

    # A lone agent is faster without vmap, and that is how Rejax's users run one.
    many = jax.vmap(one) if agents > 1 else lambda keys: one(keys[0])
    began = time.perf_counter()
    compiled = (jax.pmap if len(shape) == 2 else jax.jit)(many).lower(keys(0)).compile()
    compile_seconds = time.perf_counter() - began
    score = jax.jit(jax.vmap(lambda params, key: _score(algo, work, params, key)))

    def train(seed: int) -> Timing:
        inputs = jax.block_until_ready(keys(seed))
        began = time.perf_counter()
        params = jax.block_until_ready(compiled(inputs))
        seconds = time.perf_counter() - began
        axes = len(shape) if agents > 1 else 0
        params = jax.tree.map(lambda x: x.reshape(agents, *x.shape[axes:]), jax.device_get(params))
        returns = score(params, jax.random.split(jax.random.PRNGKey(seed + 1_000_000), agents))
        return Timing(compile_seconds, seconds, work.total_steps, returns)

    return train


def _create(work: Workload) -> Any:
    import rejax

    s = work.settings
    common = dict(
        env=work.env,
        total_timesteps=work.total_steps,
        eval_freq=work.total_steps,
        skip_initial_evaluation=True,
        **{name: s[name] for name in ("num_envs", "learning_rate", "max_grad_norm")},
        **{name: s[name] for name in ("normalize_observations", "normalize_rewards")},
    )
    if work.algorithm == "ppo":
        if s["anneal_learning_rate"]:
            iterations = work.total_steps // (s["num_envs"] * s["num_steps"])
            updates = iterations * s["num_epochs"] * s["num_minibatches"]
            common["learning_rate"] = optax.linear_schedule(s["learning_rate"], 0, updates)
        algo = rejax.PPO.create(
            agent_kwargs={"activation": s["activation"], "hidden_layer_sizes": s["hidden_sizes"]},
            **{name: s[name] for name in ("num_steps", "num_epochs", "num_minibatches")},
            **common,
        )
    else:
        algo = rejax.DQN.create(
            agent_kwargs={"activation": s["activation"]},  # Its Q-network is always 64-64.
            num_epochs=s["num_updates"],
            fill_buffer=s["learning_starts"],
            target_update_freq=s["target_period"],
            polyak=0.0,
            ddqn=s["double"],
            eps_end=s["epsilon_end"],
            **{name: s[name] for name in ("buffer_size", "batch_size", "exploration_fraction")},
            **common,
        )
    return algo.replace(eval_callback=lambda *_: None)


def _score(algo: Any, work: Workload, params: Any, key: jax.Array) -> jax.Array:
    """Return the mean return of the greedy policy. Rejax's own `make_act` samples."""
    from rejax.evaluate import evaluate

    def act(obs: jax.Array, _: jax.Array) -> jax.Array:
        if work.algorithm == "ppo":
            return algo.actor.apply(params, obs[None], method="_action_dist").mode()[0]
        return jnp.argmax(algo.agent.apply(params, obs[None])[0])

    limit = algo.env_params.max_steps_in_episode
    return evaluate(act, key, algo.env, algo.env_params, EVAL_EPISODES, limit)[1].mean()
