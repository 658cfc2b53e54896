"""Small settings for every algorithm, and ways to look inside the loop."""

import signal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from jaxrl.cli.parsing import Parser
from jaxrl.cli.run_flags import read_run
from jaxrl.core import trees
from jaxrl.core.spaces import Box
from jaxrl.execution import memory
from jaxrl.runs.observers.progress_bar import ProgressBar
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.training.loop import Loop

_PG = dict(num_envs=4, num_steps=8)
_DQN = dict(num_envs=4, batch_size=16, buffer_size=256, learning_starts=16, target_period=16)
_SAC = dict(num_envs=4, batch_size=16, learning_starts=16, temperature=1e-3)
SMALL = {
    "ppo": dict(_PG, num_minibatches=2, num_epochs=2),
    "trpo": dict(_PG, num_minibatches=2, num_epochs=2, cg_iterations=4),
    "actor-critic": _PG,
    "reinforce": _PG,
    "dqn": _DQN,
    "c51": dict(_DQN, num_atoms=21),
    "qr-dqn": dict(_DQN, num_quantiles=8),
    "iqn": dict(_DQN, num_policy_quantiles=8),
    "pqn": dict(_PG, num_minibatches=2),
    "sac": dict(_SAC, target_rate=0.2),
    "tqc": dict(_SAC, target_rate=0.2, num_quantiles=5, dropped_quantiles=1),
    "crossq": dict(_SAC, critic_sizes=(16,), batch_size=64),  # Its statistics need that many.
    "td3": dict(num_envs=4, batch_size=16, learning_starts=16, target_rate=0.2),
    "monte-carlo-control": dict(_PG, learning_rate=0.1),
    "monte-carlo-prediction": dict(_PG, learning_rate=0.1),
}
DISTRIBUTIONAL = ["c51", "qr-dqn", "iqn"]
# Settings that switch on every float that the defaults leave unread.
VARIANTS = {
    "ppo": dict(objective="kl-penalty", recurrent=True),
    **{name: dict(prioritized=True, dueling=True, n_step=3) for name in ("dqn", *DISTRIBUTIONAL)},
    "pqn": dict(recurrent=True),
    "tqc": dict(dropout=0.1, layer_norm=True),
    **{
        name: dict(exploration="softmax")
        for name in ("monte-carlo-control", "sarsa", "q-learning", "double-q-learning")
    },
}
DEEP = [name for name, cls in ALGORITHMS.items() if hasattr(cls, "hidden_sizes")]
TABULAR = [name for name in ALGORITHMS if name not in DEEP]
POLICY_GRADIENTS = [name for name in DEEP if hasattr(ALGORITHMS[name], "entropy_coef")]
CONTINUOUS_ONLY = ["td3", "sac", "tqc", "crossq"]


def small(name, **changes):
    net = dict(hidden_sizes=(8,), learning_rate=0.02) if name in DEEP else {}
    return ALGORITHMS[name].with_defaults(net | SMALL.get(name, dict(num_envs=2)), **changes)


class Dial(jaxrl.Wrapper):
    """Gives a task one continuous action, whose range is shared among its discrete ones."""

    name = "Dial"

    @property
    def spec(self):
        return self.env.spec.replace(action_space=Box((1,), low=-1.0, high=1.0))

    def step_noise(self, key, shape):
        return self.env.step_noise(key, shape)

    def step(self, state, action, noise):
        n = self.env.spec.action_space.n
        return self.env.step(
            state, jnp.minimum((action[0] + 1) * n / 2, n - 1).astype("int32"), noise
        )


def task(name, env, **params):
    """Return a task with discrete actions, in the form that an algorithm can take."""
    env = jaxrl.make(env, **params)
    return Dial(env) if name in CONTINUOUS_ONLY else env


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def train_many(algo, env, steps, seeds=8):
    learn = jax.vmap(lambda key: jaxrl.train(algo, env, key, steps))
    return jitted(learn, is_long=steps * seeds > 100_000)(keys(seeds))


def jitted(function, is_long):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": int(is_long)})


def untrained(algo, env):
    return jax.jit(lambda: algo.policy(algo.init(jax.random.key(0), env.spec)))()


def played(env, actions):
    """Return the outcomes of some actions, from the start of an episode and with no reset."""

    def step(state, action):
        return env.step(state, action, jax.random.key(0))

    def play():
        return jax.lax.scan(step, env.reset(jax.random.key(0))[0], jnp.asarray(actions))[1]

    return jax.device_get(jax.jit(play)())


def read_flags(command, words):
    """Return the `Config` that a command's words describe."""
    return read_run(Parser(command, "", words), searches=command != "train")[0]


def stop_after(monkeypatch, saves):
    """Send this process Ctrl-C once it has tried to write some checkpoints."""
    save, count = Checkpoints.save, iter(range(1, 10**6))

    def counting(self, arrays):
        failure = save(self, arrays)
        if next(count) == saves:
            signal.raise_signal(signal.SIGINT)
        return failure

    monkeypatch.setattr(Checkpoints, "save", counting)


def steps_resumed(monkeypatch):
    """Return a list that gains the steps already taken, each time that training begins."""
    steps = []
    monkeypatch.setattr(ProgressBar, "on_training", lambda _, done: steps.append(done))
    return steps


def with_room(monkeypatch, size):
    """Leave agents this many bytes, whatever else the process holds."""
    monkeypatch.setattr(memory.Budget, "measure", lambda *_: memory.Budget(size, None))


def same_result(a, b):
    assert_same_bits((a.policies, a.metrics, a.returns), (b.policies, b.metrics, b.returns))


def values_at(trained, obs):
    return np.asarray(jax.vmap(lambda policy: policy.value(obs))(trained.policy))


def final_state(algo, env, steps, seeds=None):
    loop = Loop.create(algo, env, steps)

    def run(key):
        blocks = np.uint32(loop.schedule.blocks)
        return loop.advance(loop.start(key), np.uint32(0), blocks).agent.state

    return jax.jit(jax.vmap(run))(keys(seeds)) if seeds else jax.jit(run)(jax.random.key(0))


def _plain(leaf):
    return trees.to_host(leaf) if isinstance(leaf, jax.Array) else leaf


def assert_same_bits(a, b):
    jax.tree.map(np.testing.assert_array_equal, *jax.tree.map(_plain, (a, b)))


class Spy(struct.PyTreeNode):
    """Wraps an algorithm, and keeps `watch(state, batch, clock)` each time."""

    inner: Any
    watch: Any = struct.field(pytree_node=False)
    blank: Any

    @property
    def num_envs(self):
        return self.inner.num_envs

    @property
    def num_steps(self):
        return self.inner.num_steps

    def init(self, key, spec):
        return self.inner.init(key, spec), self.blank

    def noise(self, key, spec, iterations):
        return self.inner.noise(key, spec, iterations)

    def first_memory(self, state):
        return self.inner.first_memory(state[0]) if hasattr(self.inner, "first_memory") else None

    def act(self, state, memory, obs, noise, clock):
        return self.inner.act(state[0], memory, obs, noise, clock)

    def update(self, state, batch, noise, clock):
        inner, metrics = self.inner.update(state[0], batch, noise, clock)
        return (inner, state[1].at[clock.iteration].set(self.watch(inner, batch, clock))), metrics

    def policy(self, state):
        return self.inner.policy(state[0])


def watch(algo, env, iterations, function, shape=()):
    """Return what `function(state, batch, clock)` gives after each update."""
    spy = Spy(algo, function, jnp.zeros((iterations, *shape)))
    return np.asarray(final_state(spy, env, iterations * algo.num_envs * algo.num_steps)[1])
