"""The policy file: arrays, and a JSON description made only of the parts listed here.

The file names no code, so opening one imports and runs nothing. See docs/formats.md.
"""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from rollick import core, importing
from rollick.envs.actions import ActionLayout, ActionLeaf
from rollick.envs.observations import ObservationLayout, ObservedLeaf
from rollick.envs.options import EnvOptions
from rollick.envs.parameterised import ParameterisedLayout
from rollick.envs.teams.layouts import TeamActions, TeamObservations
from rollick.errors import Refused
from rollick.files import check_format, write_atomically
from rollick.maths.counting import Count
from rollick.maths.moments import Moments
from rollick.nets import custom, heads, layers, memory, optimiser, parameters, teams, torso, values
from rollick.nets.perception import Perception
from rollick.policy.policy import KEPT_OPTIONS, Model, Policy
from rollick.policy.team import TeamPolicy, policy_of
from rollick.settings import Function

FORMAT = 1
LATEST, BEST = "policy.safetensors", "best.safetensors"

PARTS: dict[str, Any] = {
    part.__name__: part
    for part in (
        *(ActionLayout, ActionLeaf, ObservationLayout, ObservedLeaf),
        *(Model, Perception, Moments, Count),
        *(layers.MLP, layers.Dense, layers.LayerNorm),
        *(torso.Torso, torso.ImageEncoder, torso.Convolution),
        *(memory.Memory, memory.Borrowed, custom.Custom, optimiser.Statistics),
        *(
            heads.Behaviour,
            heads.Critics,
            heads.QuantileCritics,
            heads.SoftCritics,
            heads.StateValue,
        ),
        *(values.Greedy, values.PerAction, values.ActionValues, values.AtomValues),
        *(values.QuantileValues, values.QuantileFunction),
        *(values.ImplicitValues, values.ProposedValues),
        *(heads.CategoricalActor, heads.DeterministicActor),
        *(heads.GaussianActor, heads.SquashedGaussianActor),
        *(TeamActions, TeamObservations, core.Member, core.View, core.Choices, core.Continuous),
        *(heads.Network, teams.Group, teams.Groups, teams.Whole),
        *(teams.TeamActor, teams.TeamValues, teams.TeamCritics),
        *(ParameterisedLayout, parameters.BoundedActor, parameters.HybridActor),
        *(parameters.ChoiceValues, parameters.Chooser),
    )
}
ADDED = "codes", "custom", "memory"


def save(policy: Policy, path: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    description = {
        "format": FORMAT,
        "about": policy.about,
        "options": {name: getattr(policy._options, name) for name in KEPT_OPTIONS},
        "observations": _describe(policy._observations, "observations", arrays),
        "actions": _describe(policy._actions, "actions", arrays),
        "model": _describe(policy._model, "model", arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, {"rollick": json.dumps(description)}))


def load(
    path: str | os.PathLike[str],
    *,
    best: bool = False,
    agent: str | int | None = None,
    network: Function | None = None,
) -> Policy:
    """Open a policy file, or a run folder's latest policy (with `best`, its best evaluated one).

    From a team's, `agent` takes that agent's policy alone. One that was trained with your own
    `network` needs that function again, since the file holds only its arrays.
    """
    policy = _read(Path(path), best, importing.load_function(network))
    if agent is None:
        return policy
    if not isinstance(policy, TeamPolicy):
        raise Refused(f"{path} holds one agent's policy, not a team's. Leave out the agent.")
    return policy.member(agent)


def _read(path: Path, best: bool, network: Any) -> Policy:
    if path.is_dir():
        if not (path / (BEST if best else LATEST)).exists():
            cure = "A run has one once it is evaluated" if best else "Give a run's folder"
            raise Refused(f"{path} holds no {BEST if best else LATEST}. {cure}.")
        path /= BEST if best else LATEST
    if not path.exists():
        raise Refused(f"There is no {path}. Give a run's folder or a policy file.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("rollick")
            if text is None:
                raise Refused(f"{path} holds arrays, but is not a policy that rollick wrote.")
            description = json.loads(text)
            check_format(path, description["format"], FORMAT)
            parts = [
                _build(description[key], file, network)
                for key in ("model", "observations", "actions")
            ]
        model, observations, actions = parts
        kept = {k: v for k, v in description["options"].items() if k in KEPT_OPTIONS}
        return policy_of(
            model,
            observations,
            actions,
            EnvOptions(**kept),
            description["about"],
        )
    except Refused:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        LookupError,
        AttributeError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise Refused(
            f"{path} is cut short, damaged or not a policy ({error}). Copy it again from its run."
        ) from None


def check_storable(behaviour: heads.Behaviour) -> None:
    """Refuse networks, given by their shapes, that `save` would."""
    _describe(jax.tree.map(lambda _: 0, behaviour), "The behaviour", {})


def _describe(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, jax.Array | np.ndarray):
        # safetensors scrambles an array that is not contiguous.
        arrays[name] = np.array(value, order="C")
        return {"array": name}
    if PARTS.get(type(value).__name__) is type(value):
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        # A field that was added later is left out while it is unused.
        names = [key for key in names if getattr(value, key) is not None or key not in ADDED]
        fields = {key: _describe(getattr(value, key), f"{name}.{key}", arrays) for key in names}
        return {"part": type(value).__name__, "fields": fields}
    if isinstance(value, custom.Recipe):
        called = getattr(value.network, "__name__", "unnamed")
        return {"network": called, "shapes": value.shapes, "brightest": value.brightest}
    if isinstance(value, tuple):
        return [_describe(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"data": value}
    if value is None or isinstance(value, str | int | float):
        return value
    raise Refused(
        f"{name} is a {type(value).__name__}, which a policy file cannot hold. Build it from "
        "rollick.agents.parts, and give layers of your own as the `network`."
    )


def _build(description: Any, file: Any, network: Any) -> Any:
    if isinstance(description, list):
        return tuple(_build(item, file, network) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return file.get_tensor(description["array"])
    if "data" in description:
        return description["data"]
    if "network" in description:
        if network is None:
            raise Refused(
                f"This policy has a network of your own, {description['network']}, and a file "
                "never runs code. Hand it in: --network FILE.py:NAME, or load(path, network=...)."
            )
        shapes, brightest = (
            _build(description[key], file, None) for key in ("shapes", "brightest")
        )
        return custom.Recipe(network, shapes, brightest)
    if description["part"] not in PARTS:
        raise ValueError(
            f"it has the unknown part {description['part']!r}, perhaps from a newer rollick"
        )
    fields = {key: _build(value, file, network) for key, value in description["fields"].items()}
    part = PARTS[description["part"]](**fields)
    if isinstance(part, custom.Custom):
        part.check_fits()
    return part
