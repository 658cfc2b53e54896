"""The bias and variance of GAE across λ, when the critic is wrong (Schulman et al., 2016)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import many, new_figure, save

import jaxrl

RUNS, LAMBDAS, START = 50_000, np.linspace(0, 1, 21), 2
env = jaxrl.make("RandomWalk")
truth = jaxrl.policy_evaluation(env, gamma=1)
critic = 0.5 + 0.3 * (truth.values - 0.5)  # Half-trained: too flat, though right at the start.


class Probe(jaxrl.TDPrediction):
    """Follows the uniform policy for one rollout, and reports its first step's advantages."""

    def update(self, state: Any, batch: Any, noise: Any, clock: Any) -> Any:
        rollout = batch.reward, critic[batch.obs], critic[batch.next_obs]
        ends = batch.terminated, batch.truncated
        exact = truth.q_values[START, batch.action[0, 0]] - truth.values[START]
        estimates = jax.vmap(lambda x: jaxrl.ops.gae(*rollout, *ends, gamma=1, gae_lambda=x))(
            LAMBDAS
        )
        # Left and right mirror each other, so one sign lets their errors be pooled.
        errors = (estimates[:, 0, 0] - exact) * jnp.sign(exact)
        return state, {f"error {i}": error for i, error in enumerate(errors)}


metrics = many(lambda key: jaxrl.train(Probe(num_steps=100), env, key, 100).metrics, RUNS)
errors = np.array([metrics[f"error {i}"][:, 0] for i in range(len(LAMBDAS))])
bias, spread = abs(errors.mean(1)), errors.std(1)
figure, ax = new_figure()
ax.plot(LAMBDAS, bias, label="Size of the bias")
ax.plot(LAMBDAS, spread, label="Standard deviation")
ax.plot(LAMBDAS, np.hypot(bias, spread), "k--", label="RMS error")
ax.set(xlabel="λ (0 is the TD residual, 1 is Monte Carlo)", ylabel="Error of the advantage")
ax.set_title(f"GAE on the random walk, {RUNS:,} runs")
ax.legend()
print(
    f"Bias {bias[0]:.3f} to {bias[-1]:.3f}, standard deviation {spread[0]:.3f} to {spread[-1]:.3f}"
)
save(figure)
