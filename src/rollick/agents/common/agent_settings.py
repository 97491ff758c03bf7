"""The settings that every algorithm has."""

from dataclasses import dataclass
from typing import Literal, NoReturn, Self

from rollick import importing, sb3
from rollick.errors import Refused
from rollick.maths.moments import USUAL_FLOOR
from rollick.networks.layers import Activation, Architecture, Initialisation
from rollick.networks.optimiser import Optimiser
from rollick.schedules import Piecewise, Schedule
from rollick.settings import Function, Settings, setting, settings_of


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """These settings give the discount, the networks and the optimiser."""

    gamma: float = setting(0.99, "Discount per step.", least=0, most=1)
    learning_rate: Schedule = setting(3e-4, "Adam's step size.", least=0)
    batch_size: int = setting(256, "Samples in one gradient update.", least=1, most=2**24)
    hidden: tuple[int, ...] = setting(
        (256, 256), "Width of each hidden layer.", least=1, most=2**16, fixed=True
    )
    activation: Activation = setting("relu", "Activation of the hidden layers.", fixed=True)
    initialisation: Initialisation = setting("fan-in", "How weights are drawn.", fixed=True)
    layer_norm: bool = setting(False, "Normalise each hidden layer.", fixed=True)
    input_bins: int = setting(
        0,
        "Also give each standardised input as this many soft steps.",
        least=0,
        most=64,
        fixed=True,
    )
    motion_gain: float = setting(
        0.0,
        "Show earlier stacked images as their change from the next, times this.",
        least=0,
        most=1000,
        fixed=True,
    )
    network: Function | None = setting(None, "Your own torso: network(shape, key) gives a module.")
    memory: Literal["gru", "lstm"] | None = setting(
        None, "Remember the episode so far.", fixed=True
    )
    memory_size: int = setting(64, "Units of that memory.", least=1, most=2**14, fixed=True)
    sequence_length: int = setting(
        16, "Steps that its gradient flows back through.", least=1, most=10_000
    )
    item_size: int = setting(
        64, "Features of each item of a list.", least=1, most=2**12, fixed=True
    )
    message_rounds: int = setting(
        2, "Edges of a graph that news of a node crosses.", least=1, most=16, fixed=True
    )
    adam_betas: tuple[float, float] = setting(
        (0.9, 0.999), "Decay of Adam's two averages.", least=0, below=1
    )
    adam_epsilon: float = setting(1e-8, "Added to Adam's denominator.", above=0)
    weight_decay: float = setting(0.0, "Decoupled weight decay, as in AdamW.", least=0)
    max_grad_norm: float | None = setting(None, "Clip the gradient to this norm.", above=0)
    max_grad_value: float | None = setting(None, "Clip each gradient entry to this size.", above=0)
    normalise_observations: bool = setting(
        False, "Standardise observed numbers by their running statistics.", fixed=True
    )
    variance_floor: float = setting(
        USUAL_FLOOR, "Added to each of those variances; 0 suits any units.", least=0, fixed=True
    )
    sparse_observations: bool = setting(
        False, "Do not magnify a number for being mostly at rest.", fixed=True
    )
    frame_changes: bool = setting(
        False, "Show earlier stacked numbers as standardised changes.", fixed=True
    )
    normalise_rewards: bool = setting(
        False, "Divide rewards by the running size of the discounted return.", fixed=True
    )
    largest_return: float | None = setting(
        None,
        "Divide by more where a rare reward would make a return pass this.",
        above=0,
        fixed=True,
    )
    reward_scale: float = setting(1.0, "Multiply rewards by this to learn.", above=0, fixed=True)
    redistribute: bool = setting(
        False, "Spread each late reward over the steps that earned it, by a model.", fixed=True
    )
    novelty: bool = setting(
        False, "Seek out rare observations, until the task's rewards are being found.", fixed=True
    )
    novelty_weight: Schedule | None = setting(
        None, "Its bonus, at most; if unset, 1 for most of the run and 0 at the end.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.novelty and self.novelty_weight is None:
            # Even if no reward is ever found, the policy that is saved should be the task's.
            object.__setattr__(self, "novelty_weight", Piecewise(((0.6, 1), (0.75, 0)), "budget"))

    def __new__(cls, *unnamed: object, **given: object) -> Self:
        if unnamed:
            raise Refused(f"{cls.__name__} takes only settings, by name.{sb3.advice('MlpPolicy')}")
        for name in sorted(given.keys() - (known := settings_of(cls)).keys()):
            if hint := sb3.advice(name, known):
                raise Refused(f"{cls.__name__} has no setting {name}.{hint}")
        return super().__new__(cls, **given)

    @classmethod
    def load(cls, *arguments: object, **keywords: object) -> NoReturn:
        """Refuse, since an algorithm holds no weights. `rollick.load` opens a policy."""
        raise Refused(f"{cls.__name__} holds only settings.{sb3.advice('load')}")

    @property
    def architecture(self) -> Architecture:
        return Architecture(
            self.hidden,
            self.activation,
            self.initialisation,
            self.layer_norm,
            self.memory,
            self.memory_size,
            importing.load_function(self.network),
            self.item_size,
            self.message_rounds,
            self.input_bins,
            self.motion_gain,
        )

    @property
    def optimiser(self) -> Optimiser:
        return Optimiser(
            self.learning_rate,
            self.adam_betas,
            self.adam_epsilon,
            self.weight_decay,
            self.max_grad_norm,
            self.max_grad_value,
        )
