"""What an algorithm is built from. These names are public, so that users can write their own."""

from rollick.agents.base import Agent, Decision, Learned, Metrics
from rollick.agents.clipping import Sample, WithClipping
from rollick.agents.critic import create_critics, fit_critics
from rollick.agents.delayed import Delayed
from rollick.agents.greedy import WithAtariReplay, WithEpsilon, action_values
from rollick.agents.options import WithCritic, WithNoise, WithRegression, WithReplay, WithRollouts
from rollick.agents.temperature import Improved, WithTemperature
from rollick.core import Batch, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.maths.distributions import pick
from rollick.maths.keys import normal
from rollick.maths.losses import mean_where, standardised
from rollick.maths.noise import smoothed
from rollick.nets.heads import (
    Behaviour,
    Critics,
    DeterministicActor,
    Network,
    SquashedGaussianActor,
    StateValue,
)
from rollick.nets.layers import MLP
from rollick.nets.optimiser import Target, Trainable, once_in
from rollick.nets.torso import Torso
from rollick.nets.values import ActionValues
from rollick.replay.rollout import values_along
from rollick.schedules import Linear, Schedule
from rollick.settings import setting

__all__ = [
    "MLP",
    "ActionValues",
    "Agent",
    "Batch",
    "Behaviour",
    "Clock",
    "Critics",
    "Decision",
    "Delayed",
    "DeterministicActor",
    "Improved",
    "Learned",
    "Linear",
    "Metrics",
    "Network",
    "Observation",
    "Sample",
    "Schedule",
    "Spec",
    "SquashedGaussianActor",
    "StateValue",
    "Target",
    "Torso",
    "Trainable",
    "Transition",
    "WithAtariReplay",
    "WithClipping",
    "WithCritic",
    "WithEpsilon",
    "WithNoise",
    "WithRegression",
    "WithReplay",
    "WithRollouts",
    "WithTemperature",
    "action_values",
    "create_critics",
    "fit_critics",
    "mean_where",
    "normal",
    "once_in",
    "pick",
    "setting",
    "smoothed",
    "standardised",
    "values_along",
]
