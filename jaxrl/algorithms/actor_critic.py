"""Actor-critic methods, A2C among them."""

from typing import Any, Literal

import jax
from jax import Array

from jaxrl import ops
from jaxrl.algorithms.deep import DeepState
from jaxrl.algorithms.policy_gradient import Sample, WithCritic
from jaxrl.core.protocols import Clock, Metrics, Transition
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Discrete, MultiDiscrete, Spec, split_mask
from jaxrl.policies import ActorPolicy

Signal = Literal["q", "advantage", "td", "k-step", "gae"]


class ActorCritic(WithCritic):
    """Policy gradient with a learned critic; with `signal="k-step"`, A2C (Mnih et al., 2016).

    After each rollout, θ ← θ + α Σₜ Ψₜ ∇ log π(aₜ | sₜ), where the signal Ψ is one of:

    q           Q(s, a)
    advantage   Q(s, a) − V(s)
    td          r + γV(s′) − V(s)
    k-step      r₁ + γr₂ + … + γᵏV(sₖ) − V(s), with k = `n_step`
    gae         Σₖ (γλ)ᵏ δₜ₊ₖ
    """

    num_envs: int = 8
    num_steps: int = 16
    learning_rate: float = 2e-3
    entropy_coef: float = 0.001
    signal: Signal = setting("gae", "What weights each action's log-probability.")
    n_step: int = setting(5, "The k of the k-step signal.", 1)
    value_coef: float = setting(0.5, "Weight of the critic's loss.")

    @property
    def learns_q(self) -> bool:
        return self.signal in ("q", "advantage")

    @property
    def ignored_fields(self) -> dict[str, str]:
        unused = {"td": ["n_step", "gae_lambda"], "k-step": ["gae_lambda"]}.get(
            self.signal, ["n_step"]
        )
        return super().ignored_fields | dict.fromkeys(unused, f"when signal is {self.signal}")

    def init(self, key: Array, spec: Spec) -> DeepState:
        policy_key, q_key = jax.random.split(key)
        policy = self.new_policy(policy_key, spec)
        if self.learns_q:
            obs, action = split_mask(spec.blank_observation())[0], policy.blank_choice()
            q = self._q_network(spec).first_params(q_key, obs, _as_input(spec, action))
            policy = policy.replace(params=policy.params | {"q": q})
        return DeepState(**self.state_fields(policy))

    def update(
        self, state: DeepState, batch: Transition, noise: Array, clock: Clock
    ) -> tuple[DeepState, Metrics]:
        state = self.track_rewards(state, batch)
        samples, fit = self.score(state.policy, batch)
        state, metrics = self.descend(state, self.loss, samples, clock)
        return self.track_observations(state, batch), metrics | fit

    def advantages(self, rewards: Array, values: Array, next_values: Array, *ends: Array) -> Array:
        if self.signal in ("td", "k-step"):
            n = 1 if self.signal == "td" else self.n_step
            return ops.n_step_returns(rewards, next_values, *ends, gamma=self.gamma, n=n) - values
        return super().advantages(rewards, values, next_values, *ends)

    def loss(self, policy: ActorPolicy, samples: Sample) -> tuple[Array, Metrics]:
        distribution, values = policy.distribution(samples.obs), policy.scaled_value(samples.obs)
        signals, value_loss = samples.advantage, ops.value_loss(values, samples.target)
        if self.learns_q:
            q_values = self.q_values(policy, samples.obs, samples.action)
            signals = q_values if self.signal == "q" else q_values - values
            value_loss += ops.value_loss(q_values, samples.target)
        policy_loss = ops.policy_gradient_loss(distribution.log_prob(samples.action), signals)
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.value_coef * value_loss - self.entropy_coef * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def q_values(self, policy: ActorPolicy, obs: Any, action: Array) -> Array:
        network, params = self._q_network(policy.spec), {"params": policy.params["q"]}
        given = _as_input(policy.spec, action)
        outputs = network.apply(params, policy.inputs(obs), given)
        return ops.pick(outputs, action) if given is None else outputs[..., 0]

    def _q_network(self, spec: Spec) -> Any:
        return self.build_network(spec, getattr(spec.choice_space(), "n", 1), output_gain=0.01)


def _as_input(spec: Spec, action: Array) -> Array | None:
    """Return an action as Q's network takes it, or None where each action has an output."""
    space = spec.choice_space()
    if isinstance(space, MultiDiscrete):
        return jax.nn.one_hot(action, max(space.sizes), dtype="float32")
    return None if isinstance(space, Discrete) else action
