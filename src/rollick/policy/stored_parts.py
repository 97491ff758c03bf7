"""This is the closed list of what a policy file is made of, under the names that files use.

These names are a format. A class or field may be renamed in the code, but never here.
"""

from rollick import core
from rollick.maths.counting import Count
from rollick.maths.moments import Moments, Sparsity
from rollick.networks import (
    custom,
    heads,
    layers,
    lists,
    mixed,
    one_step,
    optimiser,
    parameterised,
    pooled,
    recurrent,
    teams,
    torso,
    values,
)
from rollick.networks.actuator import Actuator
from rollick.networks.preprocessor import Preprocessor
from rollick.policy.model import Model
from rollick.spaces.actions import ActionLayout, ActionLeaf
from rollick.spaces.lists import ListLeaf
from rollick.spaces.mixed import MixedLayout
from rollick.spaces.observations import ObservationLayout, ObservedLeaf
from rollick.spaces.parameterised import ParameterisedLayout
from rollick.spaces.teams import TeamActions, TeamObservations

PARTS: dict[str, type] = {
    "ActionLayout": ActionLayout,
    "ActionLeaf": ActionLeaf,
    "ObservationLayout": ObservationLayout,
    "ObservedLeaf": ObservedLeaf,
    "Model": Model,
    "Perception": Preprocessor,
    "Moments": Moments,
    "Sparsity": Sparsity,
    "Count": Count,
    "MLP": layers.MLP,
    "Dense": layers.Dense,
    "LayerNorm": layers.LayerNorm,
    "Torso": torso.Torso,
    "ImageEncoder": torso.ImageEncoder,
    "Convolution": torso.Convolution,
    "Memory": recurrent.Memory,
    "Borrowed": recurrent.Borrowed,
    "Custom": custom.Custom,
    "Statistics": optimiser.Statistics,
    "Behaviour": heads.PolicyNetworks,
    "Critics": heads.Critics,
    "QuantileCritics": heads.QuantileCritics,
    "AtomCritics": heads.AtomCritics,
    "SoftCritics": heads.SoftCritics,
    "StateValue": heads.StateValue,
    "RewardModels": one_step.RewardModels,
    "Greedy": values.Greedy,
    "PerAction": values.PerAction,
    "ActionValues": values.ActionValues,
    "AtomValues": values.AtomValues,
    "QuantileValues": values.QuantileValues,
    "QuantileFunction": values.QuantileFunction,
    "ImplicitValues": values.ImplicitValues,
    "ProposedValues": values.ProposedValues,
    "CategoricalActor": heads.CategoricalActor,
    "DeterministicActor": heads.DeterministicActor,
    "GaussianActor": heads.GaussianActor,
    "SquashedGaussianActor": heads.SquashedGaussianActor,
    "TeamActions": TeamActions,
    "TeamObservations": TeamObservations,
    "Member": core.Member,
    "View": core.View,
    "Choices": core.Choices,
    "Continuous": core.Continuous,
    "Network": heads.Network,
    "Group": teams.MemberGroup,
    "Groups": teams.Groups,
    "Whole": teams.Whole,
    "TeamActor": teams.TeamActor,
    "TeamValues": teams.TeamValues,
    "TeamCritics": teams.TeamCritics,
    "PooledCritics": pooled.PooledCritics,
    "ParameterisedLayout": ParameterisedLayout,
    "BoundedActor": parameterised.BoundedActor,
    "HybridActor": parameterised.HybridActor,
    "ChoiceValues": parameterised.ChoiceValues,
    "Chooser": parameterised.Chooser,
    "MixedLayout": MixedLayout,
    "MixedActor": mixed.MixedActor,
    "MixedCritics": mixed.MixedCritics,
    "ListLeaf": ListLeaf,
    "Pointing": core.Pointing,
    "ListEncoder": lists.ListEncoder,
    "Messages": lists.Messages,
    "Pointer": lists.Pointer,
    "Actuator": Actuator,
    "MixedActions": core.MixedActions,
    "Parameterised": core.Parameterised,
}
NAMES = {part: name for name, part in PARTS.items()}
# The fields whose names in a file differ from those in the code.
STORED_FIELDS: dict[type, dict[str, str]] = {
    Model: {"preprocessor": "perception", "policy_networks": "behaviour"},
    Moments: {"sample_count": "seen"},
}
# Fields that were added later. Each is left out of a file while it is None.
ADDED = {"codes", "inferred", "custom", "memory", "variance_floor", "ordered", "branches"}
ADDED |= {"lists", "item_moments", "pointing", "pointed", "each", "zeroes", "bins", "motion"}
ADDED |= {"sparsity", "logged", "actuator", "categorical", "changes"}
