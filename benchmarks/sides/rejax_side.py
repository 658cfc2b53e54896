"""Rejax: as documented, `jit(vmap(train))`, or sharded by hand with `pmap` over the cores."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from benchmarks.side import Timing, timed
from benchmarks.workloads import EVAL_EPISODES, Workload

# Rejax's names for settings that it has, where they differ from jaxrl's.
_NAMES = {
    "num_updates": "num_epochs",
    "learning_starts": "fill_buffer",
    "target_period": "target_update_freq",
    "double": "ddqn",
    "epsilon_end": "eps_end",
}
_SET_APART = "hidden_sizes", "activation", "anneal_learning_rate", "target_rate"


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    agents = work.agents
    shape: tuple[int, ...] = (agents,)
    if side == "rejax-sharded":
        jax.config.update("jax_num_cpu_devices", int(os.environ["BENCHMARK_CORES"]))
        shards = math.gcd(agents, jax.local_device_count())
        shape = (shards, agents // shards)
    algo = _create(work)

    def one(key: jax.Array) -> Any:
        state, _ = algo.train(key)
        return (state.actor_ts if hasattr(algo, "actor") else state.q_ts).params

    def keys(seed: int) -> jax.Array:
        raw = jax.random.split(jax.random.PRNGKey(seed), agents)
        return jax.block_until_ready(raw.reshape(*shape, 2))

    # A lone agent is faster without vmap, and that is how Rejax's users run one.
    many = jax.vmap(one) if agents > 1 else lambda keys: one(keys[0])
    began = time.perf_counter()
    compiled = (jax.pmap if len(shape) == 2 else jax.jit)(many).lower(keys(0)).compile()
    compile_seconds = time.perf_counter() - began
    score = jax.jit(jax.vmap(lambda params, key: _score(algo, work, params, key)))

    def train(seed: int) -> Timing:
        params, seconds = timed(compiled, keys(seed))
        axes = len(shape) if agents > 1 else 0
        params = jax.tree.map(lambda x: x.reshape(agents, *x.shape[axes:]), jax.device_get(params))
        returns = score(params, jax.random.split(jax.random.PRNGKey(seed + 1_000_000), agents))
        return Timing(compile_seconds, seconds, work.total_steps, returns)

    return train


def _create(work: Workload) -> Any:
    import rejax

    s, steps = work.settings, work.total_steps
    config = {_NAMES.get(name, name): value for name, value in s.items() if name not in _SET_APART}
    if "buffer_size" in s:
        del config["num_steps"]  # It is always 1.
        config["polyak"] = 1 - s.get("target_rate", 1.0)
    sizes = tuple(s["hidden_sizes"])
    if work.algorithm == "iqn":
        # It always has a last layer of 64, and chooses by the online network at 32 levels.
        assert (sizes[-1], config.pop("ddqn"), config.pop("num_policy_quantiles")) == (64, True, 32)
        sizes, count = sizes[:-1], config.pop("num_quantiles")
        config |= dict(num_tau_samples=count, num_tau_prime_samples=count)
    if s["anneal_learning_rate"]:
        updates = steps // (s["num_envs"] * s["num_steps"]) * s["num_epochs"] * s["num_minibatches"]
        config["learning_rate"] = optax.linear_schedule(s["learning_rate"], 0, updates)
    for role in {"td3": ("actor", "critic"), "pqn": ()}.get(work.algorithm, ("agent",)):
        config[f"{role}_kwargs"] = {"activation": s["activation"]}
    algo = rejax.get_algo(work.algorithm).create(
        env=work.env, total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **config
    )
    # Some of its networks have a fixed size, so all are resized here.
    roles = ("actor", "critic") if hasattr(algo, "actor") else ("agent",)
    sized = {r: getattr(algo, r).clone(hidden_layer_sizes=sizes) for r in roles}
    return algo.replace(eval_callback=lambda *_: None, **sized)


def _score(algo: Any, work: Workload, params: Any, key: jax.Array) -> jax.Array:
    """Return the greedy policy's mean return. SAC's is sampled, as Rejax has no other."""
    from rejax.evaluate import evaluate

    def act(obs: jax.Array, key: jax.Array) -> jax.Array:
        if work.algorithm == "ppo":
            return algo.actor.apply(params, obs[None], method="_action_dist").mode()[0]
        if work.algorithm == "sac":
            return algo.actor.apply(params, obs[None], key, method="act")[0]
        if work.algorithm == "iqn":
            return algo.agent.apply(params, obs[None], key, method="best_action")[0]
        if work.algorithm == "td3":
            return algo.actor.apply(params, obs[None])[0]
        return jnp.argmax(algo.agent.apply(params, obs[None])[0])

    limit = algo.env_params.max_steps_in_episode
    return evaluate(act, key, algo.env, algo.env_params, EVAL_EPISODES, limit)[1].mean()
