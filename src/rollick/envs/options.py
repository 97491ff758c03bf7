"""Settings that users of other libraries write as wrappers."""

from dataclasses import dataclass

from rollick.envs.variation import Variations
from rollick.errors import Refused
from rollick.settings import Function, setting
from rollick.spaces.actions import Ordered
from rollick.spaces.options import PolicyOptions, SpaceOptions


@dataclass(frozen=True, kw_only=True)
class EnvOptions(PolicyOptions, SpaceOptions):
    max_episode_steps: int | None = setting(
        None, "Time limit, in place of the one that the id registers.", least=1, fixed=True
    )
    frame_stack: int = setting(
        1, "Show the agent this many recent observations.", least=1, most=256, fixed=True
    )
    past_actions: bool = setting(
        False, "Show the agent the action that led to each observation, too.", fixed=True
    )
    max_change: float | None = setting(
        None,
        "The most that an action may move in a step, as a share of its range.",
        above=0,
        most=1,
        fixed=True,
    )
    base: Function | None = setting(
        None, "Learn a correction to this controller: f(observation) gives an action."
    )
    correction: float = setting(
        0.3,
        "The largest correction to it, as a share of the action's range.",
        above=0,
        most=1,
        fixed=True,
    )
    action_bounds: tuple[float, float] | None = setting(
        None, "Keep Box actions between these two values.", fixed=True
    )
    ordered: Ordered | None = setting(
        None, "Learn whole-number actions as quantities: those of a Box, or all.", fixed=True
    )
    pointer: str | None = setting(
        None,
        "The Discrete that picks an item of a list, as NAME or NAME=LIST; a lone one is 'action'.",
        fixed=True,
    )
    simultaneous: bool = setting(
        False, "Every Box beside a Discrete applies, and not only the chosen one.", fixed=True
    )
    parameter_sizes: tuple[int, ...] | None = setting(
        None, "How many parameters each choice has, if its space does not say.", least=0, fixed=True
    )
    flat_actions: bool = setting(
        False, "Send a choice and every parameter as one vector, as gym-soccer reads.", fixed=True
    )
    durations: bool = setting(
        False, "Discount by the time that each step took, which is info['duration'].", fixed=True
    )
    reward_clip: float | None = setting(None, "Learn from rewards clipped to this size.", above=0)
    end_on_life_loss: bool = setting(
        False, "Learn as if an episode ended whenever info['lives'] falls.", fixed=True
    )
    reward_function: Function | None = setting(
        None, "Learn from f(observation, action, reward, next_observation, info) instead."
    )
    metrics_function: Function | None = setting(
        None, "f(env) gives a dict of numbers to log at the end of each episode."
    )
    vary_env: Variations | None = setting(
        None,
        "An argument of the environment, then values or LOW..HIGH to draw from. May be repeated.",
    )
    single_instance: bool = setting(
        False, "Open the environment once only, and evaluate on it between episodes."
    )
    max_faults: int = setting(
        100, "Steps of an environment that may raise, and only cut their episode.", least=0
    )
    joint: bool = setting(
        False, "Drive a whole team with one agent, on the sum of its rewards.", fixed=True
    )
    same_action: bool = setting(
        False, "As joint, with one action that every member takes.", fixed=True
    )
    global_state: bool = setting(
        True, "Show central critics the environment's state(), if it has one.", fixed=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise Refused(f"--action-bounds takes the low bound first, not {self.action_bounds}.")
        if self.changed(["correction"]) and self.base is None:
            raise Refused("--correction is to a controller of yours. Name it: --base FILE.py:NAME.")
        if self.simultaneous and (self.parameter_sizes or self.flat_actions):
            raise Refused(
                "With --simultaneous no parameter belongs to one choice. Leave out "
                "--parameter-sizes and --flat-actions."
            )

    @property
    def need_python(self) -> bool:
        """Whether any of these is applied by the host's adapters, out of compiled code's reach."""
        hooks = self.reward_clip, self.reward_function, self.metrics_function, self.vary_env
        reshaping = self.pixels, self.greyscale, self.image_size, self.end_on_life_loss
        return self.action_repeat > 1 or self.base is not None or any(hooks) or any(reshaping)
