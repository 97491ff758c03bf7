"""A policy file holds arrays, and a JSON description made only of the listed parts.

The file names no code, so opening one imports and runs nothing. See docs/formats.md.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import PyTree

from rollick import importing, runtime, sb3
from rollick.errors import Refused
from rollick.files import check_format, checksum, write_atomically
from rollick.networks import custom, heads
from rollick.networks.preprocessor import Preprocessor
from rollick.policy.foreign import check_not_foreign
from rollick.policy.model import Model
from rollick.policy.policy import Policy, contents_of
from rollick.policy.stored_parts import ADDED, NAMES, PARTS, STORED_FIELDS
from rollick.policy.team import TeamPolicy, policy_of
from rollick.settings import Function, settings_of
from rollick.spaces.options import PolicyOptions

FORMAT = 1
LATEST, BEST = "policy.safetensors", "best.safetensors"
# In a policy's `about`: how it was seen to break a limit, and that the last outranks the best.
OVER_LIMIT, PREFERRED = "over_limit", "preferred"


def save(policy: Policy, path: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    contents = contents_of(policy)
    description = {
        "format": FORMAT,
        "about": policy.about,
        "options": contents.options.values(),
        "observations": _describe(contents.codec.observations, "observations", arrays),
        "actions": _describe(contents.codec.actions, "actions", arrays),
        "model": _describe(contents.model, "model", arrays),
    }
    description["checksum"] = _checksum(description, arrays)
    write_atomically(path, safetensors.numpy.save(arrays, {"rollick": json.dumps(description)}))


@sb3.explains_keywords
def load(
    path: str | os.PathLike[str],
    *,
    last: bool = False,
    best: bool = False,
    agent: str | int | None = None,
    network: Function | None = None,
    base: Function | None = None,
) -> Policy:
    """Open a policy file, or the best policy of a run's folder that keeps the run's limits.

    A run that was never evaluated gives its last policy, and one whose policies were all seen to
    break a limit is refused. `last` asks for the last policy, and `best` insists on a best one.
    From a team's, `agent` takes that agent's policy alone. One that was trained with your own
    `network` needs that function again, since the file holds only its arrays, and so does one that
    corrects a `base`.
    """
    policy = _read(file_of(Path(path), last, best), importing.load_function(network), base)
    if Path(path).is_dir() and not last and (excess := policy.about.get(OVER_LIMIT)):
        raise Refused(
            f"{path} has no policy that keeps its limits: {excess}. Check that some policy can "
            "keep them, or train for longer. For the last one as it is, give --last or last=True."
        )
    if agent is None:
        return policy
    if not isinstance(policy, TeamPolicy):
        raise Refused(f"{path} holds one agent's policy, not a team's. Leave out the agent.")
    return policy.member(agent)


def file_of(path: Path, last: bool = False, best: bool = False) -> Path:
    """Find the policy file that a path stands for, whether or not that keeps its limits."""
    if last and best:
        raise Refused("--best and --last ask for different policies. Give one, or neither.")
    if not path.is_dir():
        if not path.exists():
            check_not_foreign(Path(f"{path}.zip"))  # Stable-Baselines3 leaves that suffix out
            raise Refused(f"There is no {path}. Give a run's folder or a policy file.")
        return path
    if best or (not last and (path / BEST).exists() and not _is_preferred(path / LATEST)):
        file, cure = (
            path / BEST,
            "A run writes one when it is evaluated, and is within any --limit.",
        )
    else:
        file, cure = path / LATEST, _from_checkpoint(path / LATEST) or "Give a run's folder."
    if not file.exists():
        for archive in sorted(path.glob("*.zip")):
            check_not_foreign(archive)
        raise Refused(f"{path} holds no {file.name}. {cure}")
    return file


def _is_preferred(latest: Path) -> bool:
    return latest.exists() and bool(opened(latest)[0]["about"].get(PREFERRED))


def _read(path: Path, network: Callable[..., eqx.Module] | None, base: Function | None) -> Policy:
    description, arrays = opened(path)
    with _reading(path), runtime.own_settings():
        model, observations, actions = (
            _build(description[key], arrays, network)
            for key in ("model", "observations", "actions")
        )
        kept = {k: v for k, v in description["options"].items() if k in settings_of(PolicyOptions)}
        if model.needs_base and base is None:
            raise Refused(
                "This policy corrects a controller of your own, and a file never runs code. Hand "
                "it in: --base FILE.py:NAME, or load(path, base=...)."
            )
        options, base = PolicyOptions(**kept), base if model.needs_base else None
        return policy_of(model, observations, actions, options, description["about"], base)


def opened(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a policy file's description and arrays, which need no network of the user's."""
    with _reading(path), safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get("rollick")
        if text is None:
            raise Refused(f"{path} holds arrays, but is not a policy that rollick wrote.")
        description, names = json.loads(text), file.keys()
        check_format(path, description["format"], FORMAT)
        arrays = {name: file.get_tensor(name) for name in names}
        # The first files had none.
        if description.pop("checksum", None) not in (None, _checksum(description, arrays)):
            raise ValueError("it has changed since it was written")
        return description, arrays


def read_preprocessor(path: Path) -> Preprocessor:
    """Return how a file's policy sees and moves, which needs none of the user's code."""
    description, arrays = opened(path)
    with _reading(path):
        fields = description["model"]["fields"]
        return _build(fields[STORED_FIELDS[Model]["preprocessor"]], arrays, None)


def _checksum(description: Mapping[str, object], arrays: dict[str, np.ndarray]) -> str:
    return checksum(description, *(arrays[name].tobytes() for name in sorted(arrays)))


def _from_checkpoint(path: Path) -> str | None:
    if path.name == LATEST and path.with_name("checkpoint").is_dir():
        return f"`rollick resume {path.parent}` writes it again from the checkpoint."
    return None


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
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
        check_not_foreign(path)
        cure = _from_checkpoint(path) or "Use another copy of it."
        raise Refused(f"{path} is cut short, damaged or not a policy ({error}). {cure}") from None


def check_storable(policy_networks: heads.PolicyNetworks) -> None:
    """Refuse networks, given by their shapes, that `save` would."""
    _describe(jax.tree.map(lambda _: 0, policy_networks), "The policy", {})


def _describe(value: PyTree, name: str, arrays: dict[str, np.ndarray]) -> object:
    if isinstance(value, jax.Array | np.ndarray):
        # safetensors scrambles an array that is not contiguous.
        arrays[name] = np.array(value, order="C")
        return {"array": name}
    if type(value) in NAMES:
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        names = [key for key in names if getattr(value, key) is not None or key not in ADDED]
        stored = {STORED_FIELDS.get(type(value), {}).get(key, key): key for key in names}
        fields = {
            k: _describe(getattr(value, own), f"{name}.{k}", arrays) for k, own in stored.items()
        }
        return {"part": NAMES[type(value)], "fields": fields}
    if isinstance(value, custom.NetworkCode):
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


def _build(
    description: PyTree, arrays: dict[str, np.ndarray], network: Callable[..., eqx.Module] | None
) -> PyTree:
    if isinstance(description, list):
        return tuple(_build(item, arrays, network) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    if "data" in description:
        return description["data"]
    if "network" in description:
        if network is None:
            raise Refused(
                f"This policy has a network of your own, {description['network']}, and a file "
                "never runs code. Hand it in: --network FILE.py:NAME, or load(path, network=...)."
            )
        shapes, brightest = (
            _build(description[key], arrays, None) for key in ("shapes", "brightest")
        )
        return custom.NetworkCode(network, shapes, brightest)
    if description["part"] not in PARTS:
        raise ValueError(
            f"it has the unknown part {description['part']!r}, perhaps from a newer rollick"
        )
    kind = PARTS[description["part"]]
    own = {stored: key for key, stored in STORED_FIELDS.get(kind, {}).items()}
    fields = description["fields"].items()
    part = kind(**{own.get(key, key): _build(value, arrays, network) for key, value in fields})
    if isinstance(part, custom.Custom):
        part.check_fits()
    return part
