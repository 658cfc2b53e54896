"""Observations in parts, several actions at once, masks, and users' networks and optimisers."""

from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest
from gymnax.environments import spaces
from hypothesis import given
from hypothesis import strategies as st

import jaxrl
from jaxrl.core.masks import standard_mask
from tests import toys
from tests.helpers import (
    CONTINUOUS_ONLY,
    DEEP,
    assert_same_bits,
    small,
    task,
    train_many,
    values_at,
    watch,
)

KEY = jax.random.key(0)
DISCRETE = [name for name in DEEP if name not in CONTINUOUS_ONLY]


@pytest.mark.parametrize("name", DEEP)
def test_every_part_of_an_observation_is_used(name):
    algo = small(name, hidden_sizes=(16,), learning_rate=0.005, activation="tanh")
    bits = np.array(list(np.ndindex(2, 2, 2)))
    obs = jax.vmap(lambda x: toys.Parts().see(toys.State(0, x)))(bits)
    trained = train_many(algo, task(name, toys.Parts()), 12_000, seeds=4)
    np.testing.assert_allclose(values_at(trained, obs), [bits @ [1, 2, 4]] * 4, atol=0.2)


def test_a_policy_takes_parts_in_the_environments_own_form(tmp_path):
    toy = toys.Parts()
    jaxrl.train(small("ppo"), jaxrl.make(toy), KEY, 64).policy.save(tmp_path / "policy")
    policy, (obs, _) = (
        jaxrl.load_policy(tmp_path / "policy"),
        toy.reset_env(KEY, toy.default_params),
    )
    typed = jax.tree.map(lambda x: np.asarray(x).tolist(), obs | {"body": obs["body"]._asdict()})
    assert policy.value(obs) == policy.value(typed)
    with pytest.raises(jaxrl.JaxrlError, match="must have the parts"):
        policy.act({"image": obs["image"]})
    with pytest.raises(jaxrl.JaxrlError, match="differ in their batch axes"):
        policy.act(obs | {"image": obs["image"][None]})


@pytest.mark.parametrize("joint", [False, True], ids=["each", "joint"])
@pytest.mark.parametrize("name", DISCRETE)
def test_several_choices_learn_the_best_that_the_mask_allows(name, joint):
    options = dict(signal="advantage") if name == "actor-critic" else {}
    lock = toys.Lock(joint)
    trained = train_many(small(name, **options), jaxrl.make(lock), 6400, seeds=4)
    assert not trained.diverged.any()  # A forbidden action is paid NaN, in training too.
    best = jax.vmap(lambda policy: policy.act(lock.see(None)))(trained.policy)
    assert lock.allowed[*best.T].all() and (best.sum(1) == (4 if joint else 3)).all()


def test_a_mask_holds_in_targets_and_in_entropy():
    env = jaxrl.make(toys.Lock(False, ends=False))
    values = jaxrl.run(small("dqn", gamma=0.5), env, 12_800, num_seeds=4)
    obs = {"x": np.ones(1), "action_mask": [1, 1, 1, 1, 1, 0, 1]}
    assert [values.policy(i).value(obs) for i in range(4)] == pytest.approx([10] * 4, abs=0.2)
    entropy = jaxrl.train(small("ppo", learning_rate=0), env, KEY, 32).metrics["entropy"]
    assert entropy[0] == pytest.approx(np.log(3) + np.log(3), abs=1e-3)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.randoms())
def test_combinations_are_numbered_as_numpy_does(sizes, random):
    space = jaxrl.MultiDiscrete(tuple(sizes))
    numbers = np.arange(space.combinations.n)
    actions = np.stack(np.unravel_index(numbers, sizes), -1)
    assert_same_bits(space.from_index(numbers), actions)
    masks = [[random.random() < 0.6 for _ in range(size)] for size in sizes]
    allowed = [all(m[a] or not any(m) for m, a in zip(masks, row, strict=True)) for row in actions]
    assert space.joint_mask(standard_mask(np.concatenate(masks), space)).tolist() == allowed


@pytest.mark.parametrize("name", DEEP)
def test_a_users_torso_and_optimiser_learn_and_must_be_supplied_again(name, tmp_path):
    algo = small(name, network=toys.Torso(), optimizer=optax.rmsprop, learning_rate=0.003)
    result = jaxrl.run(algo, task(name, toys.Bandit()), 3200, num_seeds=4, out=tmp_path / "run")
    assert (result.returns == 1).all() and "torso" in str(
        jax.tree.structure(result.policies.params)
    )
    result.policy(0).save(tmp_path / "policy")
    policy = jaxrl.load_policy(tmp_path / "policy", network=toys.Torso())
    assert policy.value([1.0]) == result.policy(0).value([1.0])
    with pytest.raises(jaxrl.JaxrlError, match=r"your own network, Torso\(width=8\)"):
        jaxrl.load(tmp_path / "run").policy(0)
    with pytest.raises(jaxrl.JaxrlError, match=r"not Torso\(width=9\)"):
        jaxrl.load_policy(tmp_path / "policy", network=toys.Torso(9))


def test_an_optimiser_takes_the_steps_that_it_says():
    def bias(optimizer, **options):
        algo = small("dqn", optimizer=optimizer, hidden_sizes=(), learning_starts=0, **options)
        env = jaxrl.make(toys.Constant())
        return watch(algo, env, 4, lambda state, *_: state.policy.params["output"]["bias"].sum())

    steady = bias(optax.sgd, learning_rate=0.1, anneal_learning_rate=False)
    np.testing.assert_allclose(bias(optax.sgd(0.1)), steady)
    annealed = bias(optax.sgd, learning_rate=0.1)
    assert annealed[0] == steady[0] != 0 and annealed[1] != steady[1]


@pytest.mark.parametrize(
    "options, words",
    [
        (dict(network=toys.Torso), "not the class itself"),
        (dict(network=toys.nn.BatchNorm(False)), "batch statistics"),
        (dict(network=toys.nn.Dropout(0.5, deterministic=False)), "an argument named train"),
        (dict(optimizer=optax.polyak_sgd()), "from the gradients of actor, critic alone"),
        (dict(optimizer="adam"), "must be an Optax optimiser"),
    ],
)
def test_code_that_cannot_be_used_is_explained(options, words):
    with pytest.raises(jaxrl.JaxrlError, match=words):
        jaxrl.run(small("ppo", **options), jaxrl.make("CartPole-v1"), 64)


def test_the_command_line_names_a_torso_and_an_optimiser(cli):
    own = "--network tests.toys:Torso"
    assert cli(f"train ppo {own} --optimizer optax:rmsprop --total-steps 512 --out run")[0] == 0
    assert "--network MODULE:NAME" in cli("eval run")[2]
    assert cli(f"eval run {own}")[0] == cli("report run")[0] == 0
    jaxrl.load("run", network=toys.Torso()).policy(0).save("start")
    assert cli(f"train ppo {own} --initial-policy start --total-steps 512")[0] == 0


def test_a_tuple_of_spaces_describes_a_named_tuple_in_the_order_of_its_fields():
    class Seen(NamedTuple):
        place: int
        fuel: float
        action_mask: np.ndarray

    class Driving(toys.Bandit):
        def observation_space(self, params):
            return spaces.Tuple([spaces.Discrete(10), spaces.Box(0, 1, ()), spaces.Box(0, 1, (2,))])

        def see(self, state):
            return Seen(3, 0.5, np.ones(2, bool))

    assert str(jaxrl.make(Driving()).spec.observation_space) == "{fuel: Box(), place: Discrete(10)}"
