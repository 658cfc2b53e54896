import dataclasses
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import jaxrl
from jaxrl.networks.torsos import MissingTorso
from jaxrl.policies import storage
from tests import toys
from tests.helpers import assert_same_bits, small

tensors = arrays(st.sampled_from(["float32", "int32", "uint8", "bool"]), array_shapes(min_dims=0))
trees = st.recursive(
    tensors | st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.text("ab/0", max_size=3), inner),
    max_leaves=6,
)


@given(trees)
def test_any_tree_comes_back_unchanged(tmp_path_factory, tree):
    path = tmp_path_factory.mktemp("trees") / "tree"
    storage.write(path, tree)
    assert_same_bits(storage.read(path), tree)


def test_a_loaded_policy_keeps_its_normaliser_and_bounds(tmp_path):
    policy = jaxrl.train(small("ppo"), jaxrl.make("Pendulum-v1"), jax.random.key(0), 640).policy
    policy.save(tmp_path / "policy")
    loaded, obs = jaxrl.load_policy(tmp_path / "policy"), np.linspace(-3, 3, 30).reshape(10, 3)
    assert_same_bits((loaded.act(obs), loaded.value(obs)), (policy.act(obs), policy.value(obs)))


@jaxrl.storable
@dataclasses.dataclass
class Pedigree:
    name: str = ""
    parent: str = ""


def test_a_users_fields_are_kept_whatever_their_names_and_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    storage.write("~/file", Pedigree("foal", "mare"))
    assert storage.read("~/file") == storage.read(tmp_path / "file") == Pedigree("foal", "mare")


@pytest.mark.parametrize("env", ["CartPole-v1", "Maze"])
def test_an_edited_network_is_refused_and_a_renamed_one_is_not(tmp_path, monkeypatch, env):
    class Renamed(toys.Torso):
        pass

    algo, spec = small("dqn", network=toys.Torso()), jaxrl.make(env).spec
    policy = jax.jit(lambda: algo.init(jax.random.key(0), spec).policy)()
    policy.save(tmp_path / "new")
    assert_same_bits(jaxrl.load_policy(tmp_path / "new", Renamed()).params, policy.params)
    # Files from before fingerprints name the network alone.
    named = policy.network.clone(torso=MissingTorso("Torso(width=8)"))
    policy.replace(network=named).save(tmp_path / "old")
    monkeypatch.setattr(toys, "squash", jax.nn.soft_sign)
    assert jaxrl.load_policy(tmp_path / "old", toys.Torso()).network == policy.network
    with pytest.raises(jaxrl.JaxrlError, match="computes differently"):
        jaxrl.load_policy(tmp_path / "new", toys.Torso())


def test_a_policy_file_goes_from_one_command_to_another(cli):
    train = "train q-learning --env Maze --total-steps"
    cli(f"{train} 1e4 --num-seeds 2 --out run")
    assert "not one policy" in cli(f"{train} 1 --initial-policy run/policies.safetensors")[2]
    assert "--overwrite" in cli("export run --out run/policies.safetensors")[2]
    cli("export run --agent 1 --out one.safetensors")
    assert "100.0% (1 of 1)" in cli(f"{train} 1 --initial-policy one.safetensors")[1]


def header(**content):
    return safetensors.numpy.save({}, {"jaxrl": json.dumps(content)})


@pytest.mark.parametrize(
    "content, words",
    [
        (b"\x80\x04pickle", "damaged, or is not a jaxrl file"),
        (safetensors.numpy.save({"x": np.ones(1)}), "not a jaxrl file"),
        (header(format=99, tree=None), "format 99.*upgrade"),
        (header(format=1, tree={"class": "os.system", "fields": {}}), "holds a os.system"),
        (header(format=1, tree=None), "not one policy"),
    ],
    ids=["pickle", "foreign", "newer", "unknown class", "not a policy"],
)
def test_a_wrong_file_is_explained(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.load_policy(tmp_path / "file")
