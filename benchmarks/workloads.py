"""The work that is timed, in jaxrl's names. Every side builds its own run from these."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    algorithm: str
    env: str
    total_steps: int
    settings: dict[str, Any]
    agents: tuple[int, ...]
    baselines: tuple[str, ...] = ("rejax", "rejax-sharded")


_PLAIN = dict(normalize_observations=False, normalize_rewards=False, anneal_learning_rate=False)
_PPO = dict(
    _PLAIN,
    num_envs=4,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    hidden_sizes=(64, 64),
    activation="tanh",
    learning_rate=1e-3,
    max_grad_norm=0.5,
)
_DQN = dict(
    _PLAIN,
    num_envs=10,
    num_steps=1,
    num_updates=1,
    batch_size=128,
    buffer_size=10_000,
    learning_starts=1_000,
    target_period=500,
    hidden_sizes=(64, 64),
    activation="relu",
    learning_rate=1e-3,
    max_grad_norm=10.0,
    double=True,
    epsilon_end=0.05,
    exploration_fraction=0.2,
)
# Rejax tuned for wall time to a solved agent. In this workload alone, jaxrl runs its own preset.
_SOLVE = dict(
    _PPO,
    num_envs=16,
    num_steps=32,
    num_epochs=2,
    hidden_sizes=(16, 16),
    learning_rate=1e-2,
    anneal_learning_rate=True,
    normalize_rewards=True,
)
_TABULAR = dict(learning_rate=0.5, gamma=0.99, epsilon_end=0.05, exploration_fraction=0.2)
_PIXELS = dict(_DQN, batch_size=32, hidden_sizes=(128,))

WORKLOADS = {
    "ppo": Workload("ppo", "CartPole-v1", 10_240, _PPO, (1, 256, 1024)),
    "dqn": Workload("dqn", "CartPole-v1", 20_000, _DQN, (1, 256)),
    "solve": Workload("ppo", "CartPole-v1", 65_536, _SOLVE, (256,)),
    "tabular": Workload("q-learning", "Maze", 10_000, _TABULAR, (4096,), ("plain",)),
    "pixels": Workload("dqn", "Breakout-MinAtar", 3_000, _PIXELS, (16,), ("plain",)),
}
EVAL_EPISODES = 32
SOLVED_RETURN = 475
