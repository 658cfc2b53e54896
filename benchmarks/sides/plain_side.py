"""Work that Rejax cannot do, written the plain way under `jit(vmap)`.

That means a key split at every step, and `flax.linen.Conv`. Only tables come from jaxrl.
"""

import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

import jaxrl
from benchmarks.side import Timing, timed
from benchmarks.workloads import EVAL_EPISODES, Workload
from jaxrl.execution.tiles import over_tile


def prepare(side: str, work: Workload) -> Callable[[int], Timing]:
    learn, score = (_dqn if work.algorithm == "dqn" else _q_learning)(work)
    began, agents = time.perf_counter(), work.agents
    many = jax.jit(over_tile(learn, [True]))  # A lone agent goes without vmap.
    compiled = many.lower(jax.random.split(jax.random.key(0), agents)).compile()
    compile_seconds, scores = time.perf_counter() - began, jax.jit(jax.vmap(score))

    def train(seed: int) -> Timing:
        keys = jax.block_until_ready(jax.random.split(jax.random.key(seed), agents))
        learned, seconds = timed(compiled, keys)
        return Timing(compile_seconds, seconds, work.total_steps, scores(learned))

    return train


def _explore(key: jax.Array, q_values: jax.Array, progress: Any, s: dict[str, Any]) -> jax.Array:
    epsilon = jnp.interp(
        progress, jnp.array([0, s["exploration_fraction"]]), jnp.array([1, s["epsilon_end"]])
    )
    coin_key, action_key = jax.random.split(key)
    *shape, actions = q_values.shape
    random = jax.random.randint(action_key, shape, 0, actions)
    return jnp.where(jax.random.uniform(coin_key, shape) < epsilon, random, q_values.argmax(-1))


def _q_learning(work: Workload) -> tuple[Any, Any]:
    env: Any = jaxrl.make(work.env)
    s, start = work.settings, jnp.int32(env.mdp.start_states[0])
    moves, rewards, goals = (
        jnp.asarray(table[..., 0])
        for table in (env.mdp.next_states, env.mdp.rewards, env.mdp.terminated)
    )

    def step(carry: Any, t: jax.Array) -> tuple[Any, None]:
        q, cell, age, key = carry
        key, action_key = jax.random.split(key)
        action = _explore(action_key, q[cell], t / work.total_steps, s)
        ahead, done = moves[cell, action], goals[cell, action]
        target = rewards[cell, action] + s["gamma"] * q[ahead].max() * ~done
        q = q.at[cell, action].add(s["learning_rate"] * (target - q[cell, action]))
        done |= age + 1 >= env.max_steps_in_episode
        return (q, jnp.where(done, start, ahead), jnp.where(done, 0, age + 1), key), None

    def learn(key: jax.Array) -> jax.Array:
        first = jnp.zeros(moves.shape), start, 0, key
        return jax.lax.scan(step, first, jnp.arange(work.total_steps))[0][0]

    return learn, lambda q: jaxrl.evaluate(q.argmax(-1), env, jax.random.key(0), 1).returns[0]


class _ConvNet(nn.Module):
    actions: int
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x)).reshape(len(x), -1)
        return nn.Dense(self.actions)(nn.relu(nn.Dense(self.width)(x)))


def _dqn(work: Workload) -> tuple[Any, Any]:
    (env, env_params), s = gymnax.make(work.env), work.settings
    envs, batch, iterations = s["num_envs"], s["batch_size"], work.total_steps // s["num_envs"]
    capacity = min(s["buffer_size"], work.total_steps)
    net: Any = _ConvNet(env.num_actions, *s["hidden_sizes"])
    adam = optax.chain(
        optax.clip_by_global_norm(s["max_grad_norm"]), optax.adam(s["learning_rate"])
    )
    reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))

    def update(params: Any, adam_state: Any, target: Any, sample: Any) -> Any:
        (obs, action, reward, next_obs, terminated), rows = sample, jnp.arange(batch)
        best = net.apply(params, next_obs).argmax(-1)
        y = reward + 0.99 * net.apply(target, next_obs)[rows, best] * ~terminated
        grads = jax.grad(lambda p: optax.l2_loss(net.apply(p, obs)[rows, action], y).mean())(params)
        changes, adam_state = adam.update(grads, adam_state)
        return optax.apply_updates(params, changes), adam_state

    def iterate(carry: Any, i: jax.Array) -> tuple[Any, None]:
        params, adam_state, target, replay, obs, state, key = carry
        key, action_key, env_key, sample_key = jax.random.split(key, 4)
        action = _explore(action_key, net.apply(params, obs), i / iterations, s)
        after, state, reward, terminated, _, info = step(
            jax.random.split(env_key, envs), state, action, env_params
        )
        slots, steps = (i * envs + jnp.arange(envs)) % capacity, (i + 1) * envs
        new = obs, action, reward, info["final_observation"], terminated
        replay = jax.tree.map(lambda old, x: old.at[slots].set(x), replay, new)
        drawn = jax.random.randint(sample_key, (batch,), 0, jnp.minimum(steps, capacity))
        sample = jax.tree.map(lambda x: x[drawn], replay)
        learning = steps >= s["learning_starts"]
        params, adam_state = jax.lax.cond(
            learning, update, lambda *x: x[:2], params, adam_state, target, sample
        )
        target = optax.periodic_update(params, target, steps, s["target_period"])
        return (params, adam_state, target, replay, after, state, key), None

    def learn(key: jax.Array) -> Any:
        key, net_key, reset_key = jax.random.split(key, 3)
        obs, state = reset(jax.random.split(reset_key, envs), env_params)
        params, frames = net.init(net_key, obs), jnp.zeros((capacity, *obs.shape[1:]))
        replay = (
            frames,
            jnp.zeros(capacity, int),
            jnp.zeros(capacity),
            frames,
            jnp.zeros(capacity, bool),
        )
        first = params, adam.init(params), params, replay, obs, state, key
        return jax.lax.scan(iterate, first, jnp.arange(iterations))[0][0]

    def score(params: Any) -> jax.Array:
        def play(carry: Any) -> Any:
            obs, state, running, total, key = carry
            key, *keys = jax.random.split(key, EVAL_EPISODES + 1)
            action = net.apply(params, obs).argmax(-1)
            obs, state, reward, *ends, _ = step(jnp.stack(keys), state, action, env_params)
            return obs, state, running & ~ends[0] & ~ends[1], total + running * reward, key

        first = reset(jax.random.split(jax.random.key(0), EVAL_EPISODES), env_params)
        carry = *first, jnp.ones(EVAL_EPISODES, bool), jnp.zeros(EVAL_EPISODES), jax.random.key(1)
        return jax.lax.while_loop(lambda carry: carry[2].any(), play, carry)[3].mean()

    return learn, score
