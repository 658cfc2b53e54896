"""The hyperparameters that deep methods inherit. These classes have no methods."""

import math

from jaxrl.algorithms.shared import user_optimizers
from jaxrl.core.errors import JaxrlError
from jaxrl.core.settings import Code, Settings, setting, when
from jaxrl.networks import Activation
from jaxrl.networks.images import ImageLayout
from jaxrl.networks.torsos import check_torso

_PRIORITIZED, _EPSILON = when(prioritized=True), when(noisy=False)


def _check_network(algo: "DeepSettings") -> None:
    if algo.network is not None:
        check_torso(algo.network)


def _unless_prebuilt(algo: "DeepSettings") -> str | None:
    if user_optimizers.is_prebuilt(algo.optimizer):
        return "beside a prebuilt optimizer. Pass a function of the rate, such as optax.rmsprop"
    return None


def _unless_own_rate(algo: "DeepSettings") -> str | None:
    return "beside a schedule" if callable(algo.learning_rate) else _unless_prebuilt(algo)


def _check_optimizer(algo: "DeepSettings") -> None:
    if algo.optimizer is not None:
        user_optimizers.check_usable(algo.optimizer)
    if (reason := _unless_prebuilt(algo)) and "learning_rate" in algo.chosen:
        raise JaxrlError(f"learning_rate has no effect {reason}.")
    asked_to_anneal = "anneal_learning_rate" in algo.chosen and algo.anneal_learning_rate
    if (reason := _unless_own_rate(algo)) and asked_to_anneal:
        raise JaxrlError(f"anneal_learning_rate has no effect {reason}.")


def _check_buffer(algo: "ReplaySettings") -> None:
    if algo.buffer_size < (size := algo.num_envs * algo.num_steps):
        raise JaxrlError(
            f"buffer_size={algo.buffer_size} cannot hold one iteration. It must be at least "
            f"num_envs × num_steps = {size}."
        )


class DeepSettings(Settings):
    """Of every method with networks."""

    num_envs: int = setting(1, "Environments that each agent steps side by side.", 1, 1 << 20)
    num_steps: int = setting(1, "Steps of each environment between updates.", 1, 1 << 20)
    gamma: float = setting(0.99, "Discount factor.", 0, 1)
    learning_rate: float = setting(1e-3, "Learning rate.", used=_unless_prebuilt, schedule=True)
    anneal_learning_rate: bool = setting(
        True, "Lower the learning rate linearly to 0.", used=_unless_own_rate
    )
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Width of each hidden layer.", 1, 1 << 16)
    activation: Activation = setting("tanh", "Nonlinearity of the hidden layers.")
    max_grad_norm: float = setting(0.5, "Gradients are clipped to this norm.", 1e-9, math.inf)
    normalize_observations: bool = setting(True, "Standardise observations that are arrays.")
    normalize_rewards: bool = setting(True, "Divide rewards by the typical size of a return.")
    network: Code = setting(
        None, "Your Flax module, in place of the hidden layers: MODULE:NAME.", check=_check_network
    )
    optimizer: Code = setting(
        None,
        "An Optax optimiser, or a function from the learning rate to one, such as optax:rmsprop.",
        check=_check_optimizer,
    )
    image_layout: ImageLayout = setting("auto", "How to read arrays with two or three axes.")


class ReplaySettings(DeepSettings):
    """Of every method with a replay buffer."""

    activation: Activation = "relu"
    max_grad_norm: float = 10.0
    buffer_size: int = setting(100_000, "Transitions that replay holds.", 1, check=_check_buffer)
    batch_size: int = setting(64, "Transitions in each gradient step.", 1, 1 << 20)
    learning_starts: int = setting(1_000, "Environment steps before the first gradient step.")
    num_updates: int = setting(1, "Gradient steps in each iteration.", 1, 1 << 20)
    n_step: int = setting(1, "Rewards in each target before it bootstraps.", 1, 1000)
    share_frames: bool = setting(True, "Store each frame of a stacked observation only once.")


class DQNSettings(ReplaySettings):
    """Of DQN and its distributional relatives."""

    num_envs: int = 8
    epsilon_start: float = setting(1.0, "The first chance of a random action.", 0, 1, used=_EPSILON)
    epsilon_end: float = setting(0.05, "Chance of a random action in the end.", 0, 1, used=_EPSILON)
    exploration_fraction: float = setting(
        0.2, "Share of the budget over which ε falls.", 0, 1, used=_EPSILON
    )
    target_period: int = setting(500, "Environment steps between copies to the target.", 1)
    double: bool = setting(True, "Choose the next action online, and value it by the target.")
    dueling: bool = setting(False, "Learn a state value and advantages, and add them.")
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: float = setting(0.6, "α: priority is |error|^α.", 0, 1, used=_PRIORITIZED)
    importance_exponent: float = setting(0.4, "β, which rises to 1.", 0, 1, used=_PRIORITIZED)
    noisy: bool = setting(False, "Explore through learned noise on the weights, in place of ε.")
    simulator_defaults = dict(
        num_envs=4, learning_rate=2e-3, n_step=3, target_period=100, dueling=True
    )


class SACSettings(ReplaySettings):
    """Of soft actor-critic and its relatives."""

    batch_size: int = 128
    temperature: float = setting(0.01, "The first α, in units of normalised rewards.", 1e-9)
    target_entropy: float = setting(-1.0, "For each dimension of an action in [-1, 1].", -100, 0.69)
    noise_correlation: float = setting(0.0, "Of exploration noise in time. The paper has 0.", 0, 1)
