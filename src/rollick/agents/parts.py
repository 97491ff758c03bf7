"""What an algorithm is built from. These names are public, so that users can write their own."""

from rollick.agents.base import Agent, Decision, Learned, Metrics
from rollick.agents.common.categorical import WithAtoms, categorical_targets
from rollick.agents.common.costs import (
    WithActionCritic,
    WithStateCritic,
    cost_loss,
    cost_targets,
    cost_terms,
    less_costs,
    priced,
    value_head,
    with_cost_critics,
    without_costs,
)
from rollick.agents.common.critic import create_critics, fit_critics
from rollick.agents.common.delayed import Delayed
from rollick.agents.common.ppo_loss import Sample, WithClipping
from rollick.agents.common.q_learning import WithAtariReplay, WithEpsilon, action_values
from rollick.agents.common.settings import (
    WithCritic,
    WithNoise,
    WithRegression,
    WithReplay,
    WithRollouts,
)
from rollick.agents.common.temperature import (
    ActorState,
    WithTemperature,
    entropy_term,
    wanted_entropy,
    with_warm_choices,
)
from rollick.buffers.rollout import values_along
from rollick.core import Batch, Observation, Spec, Timestep, Transition
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.distributions import pick
from rollick.maths.keys import normal
from rollick.maths.losses import clipped_surrogate, estimated_kl, mean_where, standardised
from rollick.maths.noise import best_legal, smoothed
from rollick.maths.returns import advantages, discount_over
from rollick.networks.heads import (
    CategoricalActor,
    Critics,
    DeterministicActor,
    GaussianActor,
    Network,
    PolicyNetworks,
    SquashedGaussianActor,
    StateValue,
)
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Target, Trainable, once_in
from rollick.networks.torso import Torso
from rollick.networks.values import ActionValues, branches_of, value_of
from rollick.schedules import Linear, Schedule
from rollick.settings import setting

__all__ = [
    "MLP",
    "ActionValues",
    "ActorState",
    "Agent",
    "Batch",
    "CategoricalActor",
    "Clock",
    "Critics",
    "Decision",
    "Delayed",
    "DeterministicActor",
    "GaussianActor",
    "Learned",
    "Linear",
    "Metrics",
    "Network",
    "Observation",
    "PolicyNetworks",
    "Refused",
    "Sample",
    "Schedule",
    "Spec",
    "SquashedGaussianActor",
    "StateValue",
    "Target",
    "Timestep",
    "Torso",
    "Trainable",
    "Transition",
    "WithActionCritic",
    "WithAtariReplay",
    "WithAtoms",
    "WithClipping",
    "WithCritic",
    "WithEpsilon",
    "WithNoise",
    "WithRegression",
    "WithReplay",
    "WithRollouts",
    "WithStateCritic",
    "WithTemperature",
    "action_values",
    "advantages",
    "best_legal",
    "branches_of",
    "categorical_targets",
    "clipped_surrogate",
    "cost_loss",
    "cost_targets",
    "cost_terms",
    "create_critics",
    "discount_over",
    "entropy_term",
    "estimated_kl",
    "fit_critics",
    "less_costs",
    "mean_where",
    "normal",
    "once_in",
    "pick",
    "priced",
    "setting",
    "smoothed",
    "standardised",
    "value_head",
    "value_of",
    "values_along",
    "wanted_entropy",
    "with_cost_critics",
    "with_warm_choices",
    "without_costs",
]
