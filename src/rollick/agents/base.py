"""What the loop asks of an algorithm."""

import abc
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from jaxtyping import Array, PyTree

from rollick.agents.common.agent_settings import AgentSettings
from rollick.agents.common.search import Lookahead
from rollick.buffers.base import Buffer
from rollick.core import Batch, Observation, Spec, Timestep, Transition
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.networks.heads import PolicyNetworks
from rollick.schedules import Schedule

Metrics = dict[str, Array]
UPDATES_MADE = "updates_made"  # a metric of any `learn` that may stop short of `updates_per_batch`
AgentState: TypeAlias = PyTree  # an algorithm's own record of its networks and optimisers
# What `learn` is given: a sample of replay, or a rollout.
Experience = Batch | Transition[Observation]

# "choice" is one index; "choices" is several at once; "branches" is several only where they have
# too many combinations for one; "mixed" is choices beside numbers; "team" is an action a member;
# "game" is a move in a game whose rules the agent may `plan` with.
ActionKind = Literal[
    "continuous", "choice", "choices", "branches", "mixed", "team", "parameterised", "game"
]


class Decision(NamedTuple):
    action: Array  # [env, ...]
    carry: PyTree = (
        None  # handed to the next `act`, and cleared for an environment whose episode ends
    )
    extras: PyTree = None  # stored with the transition
    orders: Array | None = None  # [env] ACT, IDLE or a seed, from an agent that `controls_resets`


class Learned(NamedTuple):
    state: AgentState
    metrics: Metrics  # scalars for the log
    errors: Array | None = None  # [batch] how wrong each sample was, for prioritised replay


@dataclass(frozen=True, kw_only=True)
class Agent(AgentSettings, abc.ABC):
    """An agent is hyperparameters with pure methods. It touches no environment, file or log.

    An algorithm subclasses `WithReplay` or `WithRollouts`, and gives `accepts`, `init`, `act`,
    `learn` and `policy_networks`. Everything after those five is a hook that it may leave alone.
    """

    accepts: ClassVar[tuple[ActionKind, ...]]

    @abc.abstractmethod
    def init(self, spec: Spec, key: Array) -> AgentState:
        """Create the agent's state: its networks, target networks and optimisers."""

    @abc.abstractmethod
    def act(
        self, state: AgentState, observation: Observation, carry: PyTree, clock: Clock, key: Array
    ) -> Decision:
        """Choose an exploring action for every environment."""

    @abc.abstractmethod
    def learn(self, state: AgentState, batch: PyTree, clock: Clock, key: Array) -> Learned:
        """Learn from one batch: a `Batch` from replay, or a rollout of `Transition`s."""

    @abc.abstractmethod
    def policy_networks(self, state: AgentState) -> PolicyNetworks:
        """Return the networks to evaluate and to save."""

    # What it needs. These shape the run, and so depend on the settings and the `Spec` alone.

    reads_state: ClassVar[bool] = False  # a team's global state, where there is one
    controls_resets: ClassVar[bool] = False  # it idles and restarts environments
    needs_log: ClassVar[bool] = False  # and then it needs no environment
    looks_ahead: ClassVar[bool] = True  # if not, it too can learn from a log alone
    goes_online: ClassVar[bool] = True  # it can learn from its own steps
    can_remember: ClassVar[bool] = True  # it works with the `memory` setting
    can_point: ClassVar[bool] = False  # its heads take `ItemFeatures`
    keeps_limits: ClassVar[bool] = False  # it heeds a batch's `cost` and `multiplier`

    @abc.abstractmethod
    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> Buffer:
        """Create the buffer that `learn` samples, for a run of at most `most_steps`.

        `WithReplay` and `WithRollouts` each give one.
        """

    def carry(self, spec: Spec) -> PyTree:
        """Return what `act` carries from step to step, as it is at the start of an episode."""
        return None

    def reads_goals(self) -> bool:
        """Return True if the agent's `Spec` must have the environment's goals."""
        return False

    def default_num_envs(self) -> int:
        """Return the number of environments to use when no setting gives one."""
        return 1

    def warm_up(self) -> int:
        """Return the number of steps at the start of a run in which the loop acts at random."""
        return 0

    def exploration_rate(self) -> Schedule:
        """Return the chance that the loop acts at random at any later step."""
        return 0.0

    def longest_hold(self) -> int:
        """Return the most steps for which the loop may hold one random action."""
        return 1

    def updates_per_batch(self, spec: Spec) -> int:
        """Return the number of gradient updates that one call of `learn` counts as."""
        return 1

    def first_update(self, spec: Spec) -> int:
        """Return the step at which learning begins."""
        return 0

    def batches_due(self, state: AgentState) -> Array | int:
        """Return the batches that the agent wants after a step, beside those of its buffer."""
        return 0

    def plan(self, state: AgentState, lookahead: Lookahead, key: Array) -> Decision:
        """Choose a move in each position in place of `act`'s, if the agent accepts a "game"."""
        raise NotImplementedError

    # Terms that a subclass adds to the losses. Each gives one number, or one for each sample.

    def extra_actor_loss(
        self, networks: PolicyNetworks, batch: PyTree, clock: Clock, key: Array
    ) -> Array | float:
        """Return a term for the actor to minimise, together with its own loss."""
        return 0.0

    def extra_critic_loss(
        self, networks: PolicyNetworks, batch: PyTree, clock: Clock, key: Array
    ) -> Array | float:
        """Return a term for the critic to minimise, together with its own loss."""
        return 0.0

    def trained_networks(self, state: AgentState) -> PolicyNetworks:
        """Return the networks that those terms are given, if they are not the policy's."""
        return self.policy_networks(state)

    # Events. Each is pure, and gives the state after something has happened.

    def observe(self, state: AgentState, timestep: Timestep, key: Array) -> AgentState:
        """Return the state after a step, for an agent that keeps anything beyond an episode."""
        return state

    def after_interruption(self, state: AgentState) -> AgentState:
        """Return the state after every episode in progress has been abandoned."""
        return state

    def after_warm_start(self, state: AgentState) -> AgentState:
        """Return the state after its `policy_networks` have been replaced by another run's."""
        return state

    # Diagnostics. They are asked for the log, and change nothing that is learned.

    def report(self, state: AgentState) -> dict[str, float]:
        """Return more metrics for the log, beside those of `learn`."""
        return {}

    def advice(self, metrics: dict[str, float]) -> str | None:
        """Return a warning for the user, if the means of the metrics call for one."""
        return None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory and not self.can_remember:
            raise Refused(f"{type(self).__name__} has no memory. Use --frame-stack instead.")
