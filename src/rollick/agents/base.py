"""What the loop asks of an algorithm, and the settings that every algorithm has."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from jaxtyping import Array

from rollick import importing
from rollick.buffers.base import Buffer
from rollick.core import Observation, Spec, Timestep
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.networks.heads import PolicyNetworks
from rollick.networks.layers import Activation, Architecture, Initialisation
from rollick.networks.optimiser import Optimiser
from rollick.schedules import Schedule
from rollick.settings import Function, Settings, setting

Metrics = dict[str, Array]

# "choice" is one index; "choices" is several at once; "team" is any of those for each member.
ActionKind = Literal["continuous", "choice", "choices", "team", "parameterised"]


class Decision(NamedTuple):
    action: Array  # [env, ...]
    carry: Any = None  # handed to the next `act`, and cleared for an environment whose episode ends
    extras: Any = None  # stored with the transition
    orders: Array | None = None  # [env] ACT, IDLE or a seed, from an agent that `controls_resets`


class Learned(NamedTuple):
    state: Any
    metrics: Metrics  # scalars for the log
    errors: Array | None = None  # [batch] how wrong each sample was, for prioritised replay


@dataclass(frozen=True, kw_only=True)
class Agent(Settings, abc.ABC):
    """Hyperparameters with pure methods. An agent never touches an environment, a file or a log."""

    accepts: ClassVar[tuple[ActionKind, ...]]
    reads_state: ClassVar[bool] = False  # a team's global state, where there is one
    controls_resets: ClassVar[bool] = False  # it idles and restarts environments
    can_remember: ClassVar[bool] = True

    gamma: float = setting(0.99, "Discount per step.", least=0, most=1)
    learning_rate: Schedule = setting(3e-4, "Adam's step size.", least=0)
    batch_size: int = setting(256, "Samples in one gradient update.", least=1, most=2**24)
    hidden: tuple[int, ...] = setting(
        (256, 256), "Width of each hidden layer.", least=1, most=2**16, fixed=True
    )
    activation: Activation = setting("relu", "Activation of the hidden layers.", fixed=True)
    initialisation: Initialisation = setting("fan-in", "How weights are drawn.", fixed=True)
    layer_norm: bool = setting(False, "Normalise each hidden layer.", fixed=True)
    network: Function | None = setting(None, "Your own torso: network(shape, key) gives a module.")
    memory: Literal["gru", "lstm"] | None = setting(
        None, "Remember the episode so far.", fixed=True
    )
    memory_size: int = setting(64, "Units of that memory.", least=1, most=2**14, fixed=True)
    sequence_length: int = setting(
        16, "Steps that its gradient flows back through.", least=1, most=10_000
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
    normalise_rewards: bool = setting(
        False, "Divide rewards by the running size of the discounted return.", fixed=True
    )
    reward_scale: float = setting(1.0, "Multiply rewards by this to learn.", above=0, fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory and not self.can_remember:
            raise Refused(f"{type(self).__name__} has no memory. Use --frame-stack instead.")

    @abc.abstractmethod
    def init(self, spec: Spec, key: Array) -> Any:
        """The agent's state: networks, targets and optimisers."""

    @abc.abstractmethod
    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> Buffer:
        """The store that `learn` gets its batches from, for a run of at most `most_steps`."""

    @abc.abstractmethod
    def act(
        self, state: Any, observation: Observation, carry: Any, clock: Clock, key: Array
    ) -> Decision:
        """An exploring action for every environment."""

    @abc.abstractmethod
    def learn(self, state: Any, batch: Any, clock: Clock, key: Array) -> Learned:
        """Learn from one batch."""

    @abc.abstractmethod
    def policy_networks(self, state: Any) -> PolicyNetworks:
        """The networks to evaluate and to save."""

    def carry(self, spec: Spec) -> Any:
        """What `act` carries from step to step, as it is at the start of an episode."""
        return None

    def observe(self, state: Any, timestep: Timestep, key: Array) -> Any:
        """The state after a step, if it keeps anything that outlives an episode."""
        return state

    def after_interruption(self, state: Any) -> Any:
        """The state after every episode in progress has been abandoned."""
        return state

    def after_warm_start(self, state: Any) -> Any:
        """The state after its `policy_networks` have been replaced by another run's."""
        return state

    def reads_goals(self) -> bool:
        """Whether its `Spec` must have the environment's goals."""
        return False

    def default_num_envs(self) -> int:
        """How many copies of the environment it has when nothing else says."""
        return 1

    def report(self, state: Any) -> dict[str, float]:
        """Figures for the log, beside the metrics of `learn`."""
        return {}

    def warm_up(self) -> int:
        """Steps at the start of a run in which the loop acts at random instead."""
        return 0

    def exploration_rate(self) -> Schedule:
        """The chance that the loop acts at random instead, at any later step."""
        return 0.0

    def updates_per_batch(self, spec: Spec) -> int:
        return 1

    def first_update(self, spec: Spec) -> int:
        """The step at which learning begins."""
        return 0

    def advice(self, metrics: dict[str, float]) -> str | None:
        """A warning for the user, if the means of its metrics call for one."""
        return None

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
