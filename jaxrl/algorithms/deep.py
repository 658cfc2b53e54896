"""What the methods with networks share: their fields, optimiser and normalisation."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms import optimizers
from jaxrl.algorithms.base import Learner
from jaxrl.core.errors import JaxrlError
from jaxrl.core.protocols import Clock, Transition
from jaxrl.core.settings import Code, setting
from jaxrl.core.spaces import Box, Discrete, Spec, map_parts
from jaxrl.networks import Activation, Network, images
from jaxrl.networks.images import ImageLayout
from jaxrl.networks.torsos import check_torso
from jaxrl.ops import Moments, RewardScale, clip_by_norm


class DeepState(struct.PyTreeNode):
    policy: Any
    optimizer_state: Any
    rewards: RewardScale | None


State = TypeVar("State", bound=DeepState)


class DeepLearner(Learner):
    # Parts of the weights that take steps of their own, with their own optimiser state.
    separate_parts: ClassVar[tuple[str, ...]] = ()

    hidden_sizes: tuple[int, ...] = setting((64, 64), "Width of each hidden layer.", 1, 1 << 16)
    activation: Activation = setting("tanh", "Nonlinearity of the hidden layers.")
    max_grad_norm: float = setting(0.5, "Longer gradients are cut to this norm.", 1e-9, math.inf)
    normalize_observations: bool = setting(True, "Standardise observations that are arrays.")
    normalize_rewards: bool = setting(True, "Divide rewards by the typical size of a return.")
    network: Code = setting(None, "Your Flax module, in place of the hidden layers: MODULE:NAME.")
    optimizer: Code = setting(None, "An Optax optimiser or its maker, such as optax:rmsprop.")
    image_layout: ImageLayout = setting("auto", "How to read arrays with two or three axes.")

    def check(self) -> None:
        if self.network is not None:
            check_torso(self.network)
        if self.optimizer is not None:
            optimizers.check(self.optimizer)
        annealed = ["anneal_learning_rate"] if self.anneal_learning_rate else []
        for name in self.chosen & self.ignored_fields.keys() & {"learning_rate", *annealed}:
            raise JaxrlError(f"{name} has no effect {self.ignored_fields[name]}.")

    @property
    def ignored_fields(self) -> dict[str, str]:
        ignored = super().ignored_fields
        if optimizers.is_finished(self.optimizer):
            reason = "beside a finished optimizer. Pass its maker instead, such as optax.rmsprop"
            ignored |= dict.fromkeys(("learning_rate", "anneal_learning_rate"), reason)
        return ignored

    def policy(self, state: DeepState) -> Any:
        return state.policy

    def adopt(self, state: State, policy: Any) -> State:
        learned = {
            name: getattr(policy, name)
            for name in ("params", "observation_moments", "reward_scale")
        }
        rewards = state.rewards
        if rewards is not None:
            # The values are in the old units, so those count as 100,000 steps of evidence.
            moments = Moments(jnp.float32(0), policy.reward_scale**2, jnp.float32(100_000))
            rewards = rewards.replace(moments=moments)
        return state.replace(policy=state.policy.replace(**learned), rewards=rewards)

    def build_network(self, spec: Spec, outputs: int, **options: Any) -> Network:
        space = spec.observation_space
        options["image_layout"] = images.plainest(space, self.image_layout)
        return Network(
            space, self.hidden_sizes, self.activation, outputs, torso=self.network, **options
        )

    def policy_fields(self, spec: Spec, params: Any) -> dict[str, Any]:
        """Return the fields that every new `NeuralPolicy` needs."""

        def new_moments(space: Box | Discrete) -> Moments | None:
            if isinstance(space, Discrete):
                return None
            return Moments.create(images.statistics_shape(space, self.image_layout))

        moments = (
            map_parts(new_moments, spec.observation_space) if self.normalize_observations else None
        )
        return dict(
            spec=spec, params=params, observation_moments=moments, reward_scale=jnp.float32(1)
        )

    def state_fields(self, policy: Any) -> dict[str, Any]:
        """Return the fields that every new `DeepState` needs."""
        rewards = RewardScale.create(self.num_envs) if self.normalize_rewards else None
        optimizer_state = self._first_optimizer_state(policy.params, None)
        if self.separate_parts:
            own = {p: self._first_optimizer_state(policy.params, p) for p in self.separate_parts}
            optimizer_state = own | {"rest": optimizer_state}
        return dict(policy=policy, optimizer_state=optimizer_state, rewards=rewards)

    def track_observations(self, state: State, batch: Transition) -> State:
        """Return the state with a rollout's observations counted into the normaliser."""
        if state.policy.observation_moments is None:
            return state
        moments = map_parts(
            lambda _, moments, x: moments and moments.update(x),
            state.policy.spec.observation_space,
            state.policy.observation_moments,
            batch.state,
        )
        return state.replace(policy=state.policy.replace(observation_moments=moments))

    def track_rewards(self, state: State, batch: Transition) -> State:
        """Return the state with a rollout's rewards counted into `policy.reward_scale`."""
        if state.rewards is None:
            return state
        rewards = state.rewards.update(batch.reward, batch.ended, gamma=self.gamma)
        policy = state.policy.replace(reward_scale=rewards.scale)
        return state.replace(policy=policy, rewards=rewards)

    def descend(
        self,
        state: State,
        loss: Callable[..., Any],
        data: Any,
        clock: Clock,
        part: str | None = None,
    ) -> tuple[State, Any]:
        """Return the state one step down `loss(policy, data)`, and the loss's metrics.

        The step changes one of `separate_parts`, or by default all other weights.
        """
        policy, held, slot = state.policy, state.optimizer_state, part or "rest"

        def with_weights(weights: Any) -> Any:
            return policy.replace(params=policy.params | weights)

        weights = self._part(policy.params, part)
        grads, metrics = jax.grad(lambda w: loss(with_weights(w), data), has_aux=True)(weights)
        before = held[slot] if self.separate_parts else held
        steps, after = self._optimizer(self.step_size(clock)).update(grads, before, weights)
        return state.replace(
            policy=with_weights(optax.apply_updates(weights, steps)),
            optimizer_state=held | {slot: after} if self.separate_parts else after,
        ), metrics

    def _first_optimizer_state(self, params: dict[str, Any], part: str | None) -> Any:
        weights = self._part(params, part)
        if self.optimizer is not None:
            optimizers.check_steps(self.optimizer, weights, self.anneal_learning_rate)
        return self._optimizer(self.learning_rate).init(weights)

    def _part(self, params: dict[str, Any], part: str | None) -> dict[str, Any]:
        names = [part] if part else params.keys() - set(self.separate_parts)
        return {name: params[name] for name in names}

    def _optimizer(self, step_size: Any) -> optax.GradientTransformation:
        clip = optax.stateless(lambda grads, _: clip_by_norm(grads, self.max_grad_norm))
        if self.optimizer is None:
            return optax.chain(clip, optax.scale_by_adam(eps=1e-5), optax.scale(-step_size))
        return optax.chain(clip, optimizers.at_rate(self.optimizer, step_size))
