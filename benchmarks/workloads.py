"""The work that is timed, in jaxrl's names. Every side builds its own run from these."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    name: str
    algorithm: str
    env: str
    total_steps: int
    settings: dict[str, Any]
    agents: int
    # The first is the one whose lead is shown. Plain "jaxrl" is `run`.
    sides: tuple[str, ...] = ("jaxrl", "rejax")

    def but(
        self, agents: int, *sides: str, env: str = "", steps: int = 0, **changes: Any
    ) -> "Workload":
        """Return a variant, whose name says how it differs."""
        notes = [env, *(f"{name} {show(value)}" for name, value in changes.items())]
        return self._replace(
            name=", ".join(filter(None, [self.name, *notes])),
            env=env or self.env,
            total_steps=steps or self.total_steps,
            settings=self.settings | changes,
            agents=agents,
            sides=sides or self.sides,
        )


def show(value: Any) -> str:
    return "-".join(map(str, value)) if isinstance(value, tuple) else str(value)


_NET = dict(
    hidden_sizes=(64, 64),
    learning_rate=1e-3,
    normalize_observations=False,
    normalize_rewards=False,
    anneal_learning_rate=False,
)
_ROLLOUT = dict(_NET, num_envs=4, num_steps=128, activation="tanh", max_grad_norm=0.5)
_EPOCHS = dict(num_epochs=4, num_minibatches=4)
_EPSILON = dict(epsilon_end=0.05, exploration_fraction=0.2)
_REPLAY = dict(
    _NET,
    num_envs=10,
    num_steps=1,
    num_updates=1,
    batch_size=128,
    buffer_size=10_000,
    learning_starts=1_000,
    activation="relu",
    max_grad_norm=10.0,
)
_DQN = dict(_REPLAY, **_EPSILON, target_period=500, double=True)
_PQN = dict(
    _NET, **_EPSILON, **_EPOCHS, num_envs=32, num_steps=16, max_grad_norm=10.0, td_lambda=0.65
)
# Rejax tuned for wall time to a solved agent. In this workload alone, jaxrl runs its own preset.
_SOLVE = _ROLLOUT | dict(
    num_envs=16,
    num_steps=32,
    num_epochs=2,
    num_minibatches=4,
    hidden_sizes=(16, 16),
    learning_rate=1e-2,
    anneal_learning_rate=True,
    normalize_rewards=True,
)
_TABLE = dict(_EPSILON, learning_rate=0.5, gamma=0.99)
_SHARDED = "jaxrl", "rejax", "rejax-sharded"
_VMAP, _PARALLEL, _COMMAND = (("jaxrl-" + way, "rejax") for way in ("vmap", "parallel", "command"))
_NO_PEER = "jaxrl", "jaxrl-vmap"

PPO = Workload("ppo", "ppo", "CartPole-v1", 10_240, _ROLLOUT | _EPOCHS, 1)
DQN = Workload("dqn", "dqn", "CartPole-v1", 20_000, _DQN, 1)
SAC = Workload("sac", "sac", "Pendulum-v1", 10_000, dict(_REPLAY, target_rate=0.01), 64)
TD3 = SAC._replace(name="td3", algorithm="td3")
_IQN = dict(_DQN, batch_size=32, num_quantiles=8, num_policy_quantiles=32)
IQN = Workload("iqn", "iqn", "CartPole-v1", 2_500, _IQN, 64)
PQN = Workload("pqn", "pqn", "CartPole-v1", 20_480, _PQN, 64)
TABULAR = Workload("tabular", "q-learning", "Maze", 10_000, _TABLE, 4096, ("jaxrl", "plain"))
PIXELS = Workload(
    "pixels",
    "dqn",
    "Breakout-MinAtar",
    3_000,
    _DQN | dict(batch_size=32, hidden_sizes=(128,)),
    16,
    ("jaxrl", "plain"),
)

REFERENCE = [
    PPO,
    PPO.but(1024, *_SHARDED),
    DQN,
    DQN.but(256, *_SHARDED),
    SAC,
    TD3,
    IQN,
    PQN,
    Workload("solve", "ppo", "CartPole-v1", 65_536, _SOLVE, 256, _SHARDED),
    TABULAR,
    PIXELS,
]


def _no_peer(algorithm: str, env: str, steps: int, agents: int, **settings: Any) -> Workload:
    return Workload(f"{algorithm}, {env}", algorithm, env, steps, settings, agents, _NO_PEER)


# A sample of every algorithm, interface, population and shape. Nothing was tuned on these tasks.
WIDE = [
    PPO.but(1, *_VMAP, steps=102_400),
    PPO.but(16, *_VMAP, steps=20_480),
    PPO.but(256, *_VMAP, steps=2_048),
    PPO.but(4096, *_PARALLEL, steps=512, hidden_sizes=(16, 16)),
    PPO.but(16, *_COMMAND, env="Acrobot-v1", steps=5_120, hidden_sizes=(256, 256)),
    PPO.but(1, env="Reacher-misc", steps=327_680, num_envs=1024, num_steps=16),
    PPO.but(1, *_VMAP, steps=20_480, hidden_sizes=(256, 256)),
    PPO.but(256, env="PointRobot-misc", steps=2_048, num_envs=1),
    DQN.but(1, *_VMAP),
    DQN.but(16, *_VMAP, env="Catch-bsuite", steps=5_000, hidden_sizes=(256, 256)),
    DQN.but(4096, *_COMMAND, env="MountainCar-v0", steps=1_500, hidden_sizes=(16, 16)),
    DQN.but(256, *_PARALLEL, steps=51_200, num_envs=1024),
    SAC.but(1, *_VMAP, steps=3_000, num_envs=1),
    SAC.but(16, *_PARALLEL, env="Reacher-misc", steps=2_000, hidden_sizes=(256, 256)),
    TD3.but(1, *_COMMAND, steps=5_000, hidden_sizes=(256, 256)),
    TD3.but(256, *_VMAP, env="MountainCarContinuous-v0", steps=3_000, hidden_sizes=(16, 16)),
    PQN.but(1, *_VMAP, steps=327_680, num_envs=1024),
    PQN.but(16, *_VMAP, env="Acrobot-v1"),
    PQN.but(4096, steps=1_024, hidden_sizes=(16, 16)),
    PIXELS.but(1, "jaxrl-vmap", "plain", env="Asterix-MinAtar", steps=10_000),
    TABULAR.but(1, "jaxrl-vmap", "plain", steps=1_000_000),
    TABULAR.but(256, "jaxrl-parallel", "plain", steps=100_000),
    _no_peer("ppo", "Freeway-MinAtar", 4_096, 16),
    _no_peer("trpo", "Acrobot-v1", 20_480, 16),
    _no_peer("actor-critic", "Pendulum-v1", 5_120, 256),
    _no_peer("reinforce", "Catch-bsuite", 10_240, 16),
    _no_peer("sarsa", "WindyGridworld", 5_000, 4096),
    _no_peer("double-q-learning", "FrozenLake-misc", 20_000, 256),
    _no_peer("monte-carlo-control", "CliffWalking", 100_000, 16),
    _no_peer("monte-carlo-prediction", "RandomWalk", 20_000, 256),
    _no_peer("td-prediction", "Gridworld", 5_000, 4096),
]

_SBX, _LANDER = ("jaxrl", "sbx"), "gymnasium/LunarLander-v3"
_ONE = dict(num_envs=1, learning_starts=1, n_step=1)
_LANDER_PPO = PPO.settings | dict(num_envs=16, num_minibatches=32, gamma=0.99)
_LANDER_DQN = _DQN | _ONE | dict(num_steps=4, batch_size=32, double=False, dueling=False)
_PENDULUM_SAC = SAC.settings | _ONE | dict(batch_size=256, hidden_sizes=(256, 256))
_PENDULUM_CROSSQ = {n: value for n, value in _PENDULUM_SAC.items() if n != "target_rate"}
_PENDULUM_CROSSQ |= dict(critic_sizes=(256, 256))
SIMULATORS = [
    Workload("ppo", "ppo", _LANDER, 40_960, _LANDER_PPO, 1, _SBX),
    Workload("ppo", "ppo", _LANDER, 20_480, _LANDER_PPO, 8, _SBX),
    Workload("dqn", "dqn", _LANDER, 10_000, _LANDER_DQN, 1, _SBX),
    Workload("sac", "sac", "gymnasium/Pendulum-v1", 1_500, _PENDULUM_SAC, 1, _SBX),
    Workload("tqc", "tqc", "gymnasium/Pendulum-v1", 500, _PENDULUM_SAC, 1, _SBX),
    Workload("crossq", "crossq", "gymnasium/Pendulum-v1", 500, _PENDULUM_CROSSQ, 1, _SBX),
]

_SB3, _NATURE = ("jaxrl", "sb3"), dict(hidden_sizes=(512,), activation="relu", learning_rate=1e-4)
_PONG_PPO = PPO.settings | _NATURE | dict(num_envs=8, shared_torso=True)
_PONG_DQN = _LANDER_DQN | _NATURE | dict(num_envs=4, num_steps=1, target_period=1000)
ATARI = [
    Workload("dqn", "dqn", "ale/Pong", 2_000, _PONG_DQN, 1, _SB3),
    Workload("ppo", "ppo", "ale/Pong", 4_096, _PONG_PPO, 1, _SB3),
]

# The two workloads that RLtools publishes.
_RLTOOLS, _RELU = ("jaxrl", "rltools"), dict(_NET, activation="relu")
_ITS_PPO = _RELU | dict(num_envs=4, num_steps=1024, num_epochs=2, num_minibatches=16, gamma=0.9)
_ITS_PPO |= dict(normalize_observations=True, entropy_coef=0.0)
_ITS_SAC = _RELU | dict(num_envs=1, num_steps=1, num_updates=1, batch_size=100, temperature=0.5)
_ITS_SAC |= dict(learning_starts=100, buffer_size=10_000)
RLTOOLS = [
    Workload("ppo", "ppo", "Pendulum-v1", 74 * 4096, _ITS_PPO, 32, _RLTOOLS),
    Workload("ppo", "ppo", "Pendulum-v1", 74 * 4096, _ITS_PPO, 1, _RLTOOLS),
    Workload("sac", "sac", "Pendulum-v1", 10_000, _ITS_SAC, 16, _RLTOOLS),
    Workload("sac", "sac", "Pendulum-v1", 10_000, _ITS_SAC, 1, _RLTOOLS),
    Workload("score", "ppo", "Pendulum-v1", 74 * 4096, _ITS_PPO, 32, _RLTOOLS),  # By our preset.
]

# The same work through each way in. Nothing was tuned on these tasks.
_WAYS = "jaxrl", "jaxrl-command", "jaxrl-parallel", "jaxrl-vmap"
_OPTIONS = dict(shared_torso=True, value_clip=0.2, max_kl=0.02)
INTERFACES = [
    PPO.but(1, *_WAYS, env="Acrobot-v1", steps=51_200, **_OPTIONS),
    PPO.but(256, *_WAYS, env="Acrobot-v1", steps=1_536, **_OPTIONS),
    PPO.but(1, *_WAYS, env="gymnasium/Acrobot-v1", steps=5_120),
    DQN.but(16, *_WAYS, env="gymnasium/MountainCar-v0", steps=2_000),
    PQN.but(1, *_WAYS, env="ale/Qbert", steps=1_024, hidden_sizes=(512,)),
]
SETS = dict(reference=REFERENCE, wide=WIDE, simulators=SIMULATORS, atari=ATARI, rltools=RLTOOLS)
SETS |= dict(interfaces=INTERFACES)
EVAL_EPISODES = 32
SOLVED_RETURN = 475
