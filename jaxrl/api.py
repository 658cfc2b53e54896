"""Every public name of `jaxrl`."""

from jaxrl import ops, wrappers
from jaxrl.algorithms import (
    C51,
    DQN,
    IQN,
    PPO,
    PQN,
    QRDQN,
    REINFORCE,
    SAC,
    SARSA,
    TD3,
    TQC,
    TRPO,
    ActorCritic,
    CrossQ,
    DoubleQLearning,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    TDPrediction,
)
from jaxrl.core.environment import Environment, Outcome, Wrapper
from jaxrl.core.errors import JaxrlError
from jaxrl.core.mdp import MDP
from jaxrl.core.protocols import Mean, Transition
from jaxrl.core.ranges import Range
from jaxrl.core.settings import setting
from jaxrl.core.spaces import Box, Discrete, Masked, MultiDiscrete, Spec
from jaxrl.envs import make
from jaxrl.execution.connection import connect
from jaxrl.execution.coordinator import HostLost
from jaxrl.execution.interrupts import Interrupted
from jaxrl.execution.parallel import parallel
from jaxrl.planning import policy_evaluation, policy_iteration, value_iteration
from jaxrl.policies import Policy, load_policy
from jaxrl.policies.storage import storable
from jaxrl.presets import preset
from jaxrl.report import draw, plot, plot_quantiles, render, stats
from jaxrl.runs.analysis.agents import agent_of
from jaxrl.runs.analysis.reporting import write_csv, write_figures, write_report
from jaxrl.runs.analysis.rescoring import rescore
from jaxrl.runs.observers.observer import Event
from jaxrl.runs.observers.wandb_logger import WandbLogger
from jaxrl.runs.options import RunOptions
from jaxrl.runs.result import Result, load, load_all
from jaxrl.runs.runner import run
from jaxrl.training import Evaluation, Trained, evaluate, record_episodes, rollout, train
from jaxrl.tuning.config.layers import load_config
from jaxrl.tuning.experiment import experiment
from jaxrl.tuning.halving import Tuned, tune
from jaxrl.tuning.search import random_search

__all__ = [
    "C51",
    "DQN",
    "IQN",
    "MDP",
    "PPO",
    "PQN",
    "QRDQN",
    "REINFORCE",
    "SAC",
    "SARSA",
    "TD3",
    "TQC",
    "TRPO",
    "ActorCritic",
    "Box",
    "CrossQ",
    "Discrete",
    "DoubleQLearning",
    "Environment",
    "Evaluation",
    "Event",
    "HostLost",
    "Interrupted",
    "JaxrlError",
    "Masked",
    "Mean",
    "MonteCarloControl",
    "MonteCarloPrediction",
    "MultiDiscrete",
    "Outcome",
    "Policy",
    "QLearning",
    "Range",
    "Result",
    "RunOptions",
    "Spec",
    "TDPrediction",
    "Trained",
    "Transition",
    "Tuned",
    "WandbLogger",
    "Wrapper",
    "agent_of",
    "connect",
    "draw",
    "evaluate",
    "experiment",
    "load",
    "load_all",
    "load_config",
    "load_policy",
    "make",
    "ops",
    "parallel",
    "plot",
    "plot_quantiles",
    "policy_evaluation",
    "policy_iteration",
    "preset",
    "random_search",
    "record_episodes",
    "render",
    "rescore",
    "rollout",
    "run",
    "setting",
    "stats",
    "storable",
    "train",
    "tune",
    "value_iteration",
    "wrappers",
    "write_csv",
    "write_figures",
    "write_report",
]
