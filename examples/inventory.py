"""An applied study: ordering stock under uncertain demand, against a base-stock rule."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

import jaxrl
from jaxrl.wrappers import Randomize


class Inventory(jaxrl.Environment):
    """Each day's order arrives the next morning. The state is the stock and a running demand."""

    demand: float = 5.0

    @property
    def spec(self) -> jaxrl.Spec:
        return jaxrl.Spec(jaxrl.Box((2,)), jaxrl.Discrete(16), max_steps_in_episode=50)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array([8.0, 6.0])
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, jaxrl.Outcome]:
        stock, usual = state
        wanted = (jax.random.uniform(key, (30,)) < self.demand / 30).sum()
        sold = jnp.minimum(stock, wanted)
        profit = 2 * sold - action - 0.3 * (stock - sold)
        state = jnp.array([jnp.minimum(stock - sold + action, 30), 0.8 * usual + 0.2 * wanted])
        info = {"fill_rate": sold / wanted, "lost_sales": wanted - sold}  # 0/0 is left out.
        never = jnp.array(False)  # Only the time limit ends an episode.
        return state, jaxrl.Outcome(state, profit, never, never, info)


class Shaped(jaxrl.Wrapper):
    """Charges for each lost sale, which teaches early that an empty shelf is bad."""

    penalty: float = 0.3

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, jaxrl.Outcome]:
        state, outcome = self.env.step(state, action, key)
        charge = self.penalty * outcome.info["lost_sales"]
        return state, outcome._replace(reward=outcome.reward - charge)


def base_stock(obs: Array, key: Array) -> Array:
    """Order up to 14 units."""
    return jnp.clip(14 - obs[0], 0, 15).astype(int)


picture = Path(sys.argv[1] if sys.argv[1:] else "runs/examples/inventory.png")
task = Randomize(Inventory(), demand=jaxrl.Range(2, 10))
algo = jaxrl.PPO(num_envs=16, num_steps=32, gamma=0.8, learning_rate=0.002)
options = dict(num_seeds=8, eval_every=2048, eval_env=task, eval_episodes=256)
options |= dict(out=picture.with_suffix(""))

jaxrl.run(algo, Shaped(task), 8192, **options)
result = jaxrl.run(algo, Shaped(task), 40_960, extend=True, **options)
rule = jaxrl.evaluate(base_stock, task, jax.random.key(0), episodes=4096)

table = result.to_dataframe()[["return", "best_return", "info/fill_rate"]]
print(table.describe().loc[["mean", "std"]].round(2))
print(f"Base stock: {rule.returns.mean():.1f}, fill rate {rule.info['info/fill_rate'].mean():.2f}")
result.best_policy().save(picture.with_suffix(".safetensors"))
jaxrl.plot({"PPO": result, "Base stock": rule}, "eval_return").savefig(picture)
print(f"Wrote {picture}")
