"""A copy of an algorithm's file, or a subclass, trains from Python and from the command line."""

import importlib
import inspect
import sys
from pathlib import Path

import pytest

import jaxrl
from jaxrl.algorithms import ALGORITHMS
from tests.helpers import assert_same_bits, small, task

PLAIN = """
import jax.numpy as jnp, jaxrl
from flax import struct

@jaxrl.storable
class {name}Policy(jaxrl.Policy):
    logits: jnp.ndarray

    def distribution(self, obs):
        return jaxrl.ops.Categorical(jnp.broadcast_to(self.logits, (*obs.shape, 4)))

class Stubborn(struct.PyTreeNode):
    strength: float = 1.0
    action: int = struct.field(pytree_node=False, default=0)
    num_envs = num_steps = 1

    def init(self, key, spec):
        return {name}Policy(spec, jnp.zeros(4).at[self.action].set(self.strength))

    def act(self, state, memory, obs, key, clock):
        return state.act(obs), memory, None

    def update(self, state, batch, key, clock):
        return state, {{}}

    def policy(self, state):
        return state
"""


@pytest.fixture
def module(cli, monkeypatch):
    """Return a function that writes a module in the folder where commands run."""
    monkeypatch.syspath_prepend(Path.cwd())

    def write(name, text):
        Path(f"{name}.py").write_text(text, "utf-8")
        monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()

    return write


def source(name):
    return Path(inspect.getfile(ALGORITHMS[name])).read_text("utf-8")


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_a_copy_learns_what_the_original_does(module, name):
    module(f"copied_{name}", source(name))
    algo, env = small(name), task(name, "Maze")
    cls = getattr(importlib.import_module(f"copied_{name}"), type(algo).__name__)
    copy = cls(**{field: getattr(algo, field) for field in algo.__dataclass_fields__})
    ours, theirs = (jaxrl.run(each, env, 640, num_seeds=3) for each in (algo, copy))
    assert_same_bits((ours.policies, ours.metrics), (theirs.policies, theirs.metrics))


def test_an_edited_copy_has_flags_and_its_edit_takes_effect(module, cli):
    edited = source("ppo").replace('"entropy": entropy,', '"entropy": 0 * entropy + self.mark,')
    module("edited", edited.replace("    num_envs:", "    mark: float = 1.0\n    num_envs:"))
    flags = "--env Maze --total-steps 1024 --hidden-sizes 8 --num-seeds 2"
    status, out, _ = cli(f"sweep edited:PPO {flags} --grid mark=2,3 --out run")
    assert status == 0 and "no preset" in out
    assert jaxrl.load("run").metrics["entropy"][..., 0].tolist() == [[2, 2], [3, 3]]
    assert "Did you mean --mark" in cli("train edited:PPO --mrk 2")[2]
    assert "must be an algorithm's class" in cli("train edited:ops")[2]


def test_a_plain_dataclass_trains_tunes_and_is_scored_by_command(module, cli):
    module("plain", PLAIN.format(name="Stubborn"))
    flags = "--env Maze --env-param layout=SG --total-steps 10 --num-seeds 1"
    assert "Return     -1\n" in cli(f"train plain:Stubborn {flags} --action 1 --out run")[1]
    assert "Return     -1\n" in cli("eval run --algorithm plain:Stubborn")[1]
    assert cli(f"tune plain:Stubborn {flags} --grid action=0,1 --out tuned")[0] == 0
    assert jaxrl.load_config("tuned/best.toml").algo.action == 1


def test_a_field_may_not_hide_an_option_of_the_run(module, cli):
    module("clash", "import jaxrl\nclass Mine(jaxrl.PPO):\n    seed: int = 0\n")
    assert "has a field seed" in cli("train clash:Mine")[2]
