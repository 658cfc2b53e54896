"""Building each family's networks, and an untrained policy that holds them."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.algorithms.shared.settings import DeepSettings
from jaxrl.core import values
from jaxrl.core.errors import JaxrlError
from jaxrl.core.spaces import Box, Discrete, Spec, map_parts, split_mask
from jaxrl.core.types import Keywords, Observation, Params, Scalar
from jaxrl.networks import Network, SharedNetwork, images
from jaxrl.ops import Moments
from jaxrl.policies import ActorPolicy, QPolicy, RecurrentPolicy, TwinCriticPolicy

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
    hidden = (jnp.zeros(algo.hidden_sizes[-1], "float32"), jnp.bool_(True)) if recurrent else None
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
) -> QPolicy:
    """Return an ε-greedy policy on a network with one output for each action."""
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
    network = make_network(algo, spec, space.n, dueling=dueling, layer_norm=layer_norm)
    fields = _policy_fields(algo, spec, network.init_params(key, example_input(spec)))
    return QPolicy(network=network, epsilon=jnp.float32(epsilon), **fields)


def init_twin_critics(
    algo: DeepSettings, key: Array, spec: Spec, *, noise_std: Scalar | None = None
) -> TwinCriticPolicy:
    """Return an actor in [-1, 1] beside two Q(s, a). `params` has `actor` and `critics`.

    The actor is a squashed Gaussian or, given the `noise_std` to explore with, deterministic.
    """
    actor_key, *critic_keys = jax.random.split(key, 3)
    size, obs = math.prod(spec.action_space.shape), example_input(spec)
    outputs = 2 * size if noise_std is None else size
    actor = make_network(algo, spec, outputs, output_gain=SMALL_GAIN)
    critic = make_network(algo, spec, 1)
    critics = [critic.init_params(key, obs, jnp.zeros(size, "float32")) for key in critic_keys]
    params = {"actor": actor.init_params(actor_key, obs), "critics": critics}
    std = None if noise_std is None else jnp.float32(noise_std)
    fields = _policy_fields(algo, spec, params)
    return TwinCriticPolicy(noise_std=std, actor=actor, critic=critic, **fields)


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


def _policy_fields(algo: DeepSettings, spec: Spec, params: Params) -> Keywords:
    def new_moments(space: Box | Discrete) -> Moments | None:
        if isinstance(space, Discrete):
            return None
        return Moments.create(images.statistics_shape(space, algo.image_layout))

    space = spec.observation_space
    moments = map_parts(new_moments, space) if algo.normalize_observations else None
    return dict(spec=spec, params=params, observation_moments=moments, reward_scale=jnp.float32(1))
