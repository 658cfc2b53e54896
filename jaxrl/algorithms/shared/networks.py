"""Building each family's networks, and an untrained policy that holds them."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.shared.settings import DeepSettings, DQNSettings, SACSettings
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, Discrete, Spec, map_parts, split_mask
from jaxrl.core.types import Keywords, Observation, Params, Scalar
from jaxrl.networks import ImplicitNetwork, Network, SharedNetwork, images
from jaxrl.networks.state import map_states, mode_arguments
from jaxrl.ops import Moments
from jaxrl.policies import ActorPolicy, QPolicy, RecurrentPolicy, RecurrentQPolicy, TwinCriticPolicy

Q = TypeVar("Q", bound=QPolicy)
T = TypeVar("T", bound=TwinCriticPolicy)

MAX_ACTIONS = 100_000
SMALL_GAIN = 0.01  # A last layer this small gives outputs near 0, whatever is observed.


def make_network(
    algo: DeepSettings,
    spec: Spec,
    outputs: int,
    *,
    output_gain: float = 1.0,
    dueling: bool = False,
    layer_norm: bool = False,
) -> Network:
    """Return a network of the algorithm's sizes, from an observation to `outputs` numbers."""
    space = spec.observation_space
    return Network(
        space,
        algo.hidden_sizes,
        algo.activation,
        outputs,
        output_gain,
        dueling,
        layer_norm,
        torso=algo.network,
        image_layout=images.plainest(space, algo.image_layout),
    )


def init_actor_critic(
    algo: DeepSettings,
    key: Array,
    spec: Spec,
    *,
    with_critic: bool = True,
    recurrent: bool = False,
    shared_torso: bool = False,
) -> ActorPolicy:
    """Return a softmax or Gaussian actor beside V(s).

    `params` has `actor`, `critic` and, for continuous actions, `log_std`. With `shared_torso`, the
    critic is a further head of the actor's network.
    """
    actor_key, critic_key = jax.random.split(key)
    space, obs = spec.sample_space(), example_input(spec)
    outputs = math.prod(space.shape if isinstance(space, Box) else space.mask_shape)
    actor = make_network(algo, spec, outputs, output_gain=SMALL_GAIN)
    critic = make_network(algo, spec, 1) if with_critic else None
    if shared_torso:
        actor = critic = SharedNetwork(**values.own_fields(actor))
    hidden = _example_hidden(algo) if recurrent else None
    params: Params = {"actor": actor.init_params(actor_key, obs, hidden=hidden)}
    if critic is not None and not shared_torso:
        params["critic"] = critic.init_params(critic_key, obs, hidden=hidden)
    if isinstance(space, Box):
        params["log_std"] = jnp.zeros(outputs, jnp.float32)
    kind = RecurrentPolicy if recurrent else ActorPolicy
    return kind(actor=actor, critic=critic, **_policy_fields(algo, spec, params))


def init_q_network(
    algo: DeepSettings,
    key: Array,
    spec: Spec,
    *,
    epsilon: Scalar,
    dueling: bool = False,
    layer_norm: bool = False,
    recurrent: bool = False,
) -> QPolicy:
    """Return an ε-greedy policy on a network with one output for each action."""
    actions = _count_actions(algo, spec)
    network = make_network(algo, spec, actions, dueling=dueling, layer_norm=layer_norm)
    hidden = _example_hidden(algo) if recurrent else None
    params = network.init_params(key, example_input(spec), hidden=hidden)
    kind = RecurrentQPolicy if recurrent else QPolicy
    return kind(network=network, epsilon=jnp.float32(epsilon), **_policy_fields(algo, spec, params))


def init_dqn_policy(
    algo: DQNSettings,
    key: Array,
    spec: Spec,
    kind: type[Q],
    *,
    atoms: int = 1,
    implicit: bool = False,
    **fields: Any,
) -> Q:
    """Return a policy of some `kind`, on a network that is dueling and noisy if `algo` says so.

    It has `atoms` outputs for each action. An `implicit` one also takes quantile levels.
    """
    outputs, inputs = _count_actions(algo, spec) * atoms, [example_input(spec)]
    network = make_network(algo, spec, outputs, dueling=algo.dueling)
    network = network.clone(atoms=atoms, noisy=algo.noisy)
    if implicit:
        network = ImplicitNetwork(**values.own_fields(network))
        inputs.append(jnp.zeros(1, jnp.float32))
    fields |= _policy_fields(algo, spec, network.init_params(key, *inputs))
    return kind(
        network=network, epsilon=jnp.float32(0 if algo.noisy else algo.epsilon_end), **fields
    )


def _count_actions(algo: DeepSettings, spec: Spec) -> int:
    space, name = spec.sample_space(jointly=True), type(algo).__name__
    if not isinstance(space, Discrete):
        raise JaxrlError(
            f"{name} needs discrete actions, but this environment's are continuous. Use SAC, "
            "TD3 or a policy gradient such as PPO."
        )
    if space.n > MAX_ACTIONS:
        raise JaxrlError(
            f"{name} values every combination of actions, and {spec.action_space} has more "
            f"than its limit of {MAX_ACTIONS:,}. PPO makes each choice apart."
        )
    return space.n


def init_twin_critics(
    algo: DeepSettings, key: Array, spec: Spec, *, noise_std: Scalar | None = None
) -> TwinCriticPolicy:
    """Return an actor in [-1, 1] beside two Q(s, a). `params` has `actor` and `critics`.

    The actor is a squashed Gaussian or, given the `noise_std` to explore with, deterministic.
    """
    return TwinCriticPolicy(**_actor_and_critics(algo, key, spec, noise_std))


def init_soft_policy(
    algo: SACSettings,
    key: Array,
    spec: Spec,
    kind: type[T],
    *,
    num_critics: int = 2,
    batch_norm: bool = False,
    dropout: Scalar | None = None,
    **critic: Any,
) -> T:
    """Return a squashed Gaussian actor and its critics, with `log_temperature` among `params`.

    `dropout` is for the critics alone. Other keywords are fields of their `Network`.
    """
    critic |= {"dropout": dropout is not None}
    fields = _actor_and_critics(algo, key, spec, None, num_critics, batch_norm, **critic)
    params = fields["params"] | {"log_temperature": jnp.log(jnp.float32(algo.temperature))}
    if dropout is not None:
        rate = jnp.float32(dropout)
        params["critics"] = map_states(lambda state: state.replace(dropout=rate), params["critics"])
    return kind(**fields | {"params": params})


def _actor_and_critics(
    algo: DeepSettings,
    key: Array,
    spec: Spec,
    noise_std: Scalar | None,
    num_critics: int = 2,
    batch_norm: bool = False,
    **changes: Any,
) -> Keywords:
    actor_key, *critic_keys = jax.random.split(key, 1 + num_critics)
    size, obs = math.prod(spec.action_space.shape), example_input(spec)
    outputs = 2 * size if noise_std is None else size
    actor = make_network(algo, spec, outputs, output_gain=SMALL_GAIN).clone(batch_norm=batch_norm)
    critic = make_network(algo, spec, 1).clone(batch_norm=batch_norm, **changes)
    critics = [critic.init_params(key, obs, jnp.zeros(size, "float32")) for key in critic_keys]
    params = {"actor": actor.init_params(actor_key, obs), "critics": critics}
    std = None if noise_std is None else jnp.float32(noise_std)
    return dict(noise_std=std, actor=actor, critic=critic, **_policy_fields(algo, spec, params))


def check_no_training_mode(algo: DeepSettings) -> None:
    """Raise if a user's network has a training mode, for a method that could not use it."""
    if argument := mode_arguments(algo.network, False):
        raise JaxrlError(
            f"{type(algo).__name__} cannot train dropout or batch statistics, so its network must "
            f"take no argument named {', '.join(argument)}. PPO and ActorCritic can."
        )


def check_bounded_actions(algo: DeepSettings, spec: Spec) -> None:
    """Raise unless the actions are continuous, with finite bounds."""
    space, name = spec.action_space, type(algo).__name__
    if not isinstance(space, Box):
        raise JaxrlError(
            f"{name} needs continuous actions, but this environment's are {space}. Use DQN, "
            "PQN or a policy gradient such as PPO."
        )
    if not isinstance(bounded := space.bounded.all(), jax.core.Tracer) and not bounded:
        raise JaxrlError(f"{name} needs finite bounds on every action. PPO does not.")


def clip_std(policy: ActorPolicy) -> ActorPolicy:
    """Return the policy with no standard deviation above its action's range, or 100 without one.

    Samples are clipped to the range, so a wider Gaussian would earn the entropy bonus at no cost
    and grow without limit. A policy for discrete actions is returned as it is.
    """
    space = policy.spec.action_space
    if not isinstance(space, Box):
        return policy
    bounded = jnp.broadcast_to(space.bounded, space.shape).ravel()
    highest = jnp.where(bounded, jnp.float32(math.log(2)), jnp.float32(math.log(100)))
    log_std = jnp.minimum(policy.params["log_std"], highest)
    return policy.replace(params=policy.params | {"log_std": log_std})


def example_input(spec: Spec) -> Observation:
    """Return one observation of zeros, without its action mask."""
    return split_mask(spec.blank_observation())[0]


def _example_hidden(algo: DeepSettings) -> tuple[Array, Array]:
    return jnp.zeros(algo.hidden_sizes[-1], "float32"), jnp.bool_(True)


def _policy_fields(algo: DeepSettings, spec: Spec, params: Params) -> Keywords:
    def new_moments(space: Box | Discrete) -> Moments | None:
        if isinstance(space, Discrete):
            return None
        return Moments.create(images.statistics_shape(space, algo.image_layout))

    space = spec.observation_space
    moments = map_parts(new_moments, space) if algo.normalize_observations else None
    return dict(spec=spec, params=params, observation_moments=moments, reward_scale=jnp.float32(1))
