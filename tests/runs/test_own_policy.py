"""A user's own algorithm and policy classes, through the runner and the commands."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from flax import struct

import jaxrl
from jaxrl.policies import storage


@jaxrl.storable
class Tempered(jaxrl.Policy):
    params: jax.Array
    temperature: float = 1.0

    def distribution(self, obs):
        return jaxrl.ops.Categorical(self.params[obs] / self.temperature)


class Idler(struct.PyTreeNode):
    num_envs = num_steps = 1

    def init(self, key, spec):
        return spec, jnp.zeros((spec.observation_space.n, spec.action_space.n))

    def act(self, state, memory, obs, key, clock):
        return self.policy(state).act(obs, key), memory, None

    def update(self, state, batch, key, clock):
        return state, {}

    def policy(self, state):
        return Tempered(*state)

    def adopt(self, state, policy):
        return state[0], policy.params


def test_it_runs_alone_and_is_reported_where_its_class_is_unknown(cli, monkeypatch):
    env = jaxrl.make("Maze")
    start = Tempered(env.spec, jaxrl.value_iteration(env, 1).q_values)
    assert jaxrl.run(Idler(), env, 10, initial_policy=start, out="run").returns.tolist() == [-16]
    assert jaxrl.load("run").policy().temperature == 1
    monkeypatch.delitem(storage._CLASSES, "Tempered")
    assert cli("report run")[0] == cli("export run")[0] == 0
    assert ",-16.0,1," in Path("run/results.csv").read_text()
    assert "holds a Tempered" in cli("eval run")[2]
    with pytest.raises(jaxrl.JaxrlError, match="holds a Tempered"):
        _ = jaxrl.load("run").policies


def test_a_class_that_could_not_be_stored_is_refused():
    class Spec(struct.PyTreeNode):
        pass

    with pytest.raises(jaxrl.JaxrlError, match="has its own Spec"):
        jaxrl.storable(Spec)
    with pytest.raises(jaxrl.JaxrlError, match="must be a dataclass"):
        jaxrl.storable(NamedTuple("Pair", []))
