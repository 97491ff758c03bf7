"""A user's own Gymnasium vector environment, in any of the three auto-reset modes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rollick import importing
from rollick.envs.access import Access, EachOwn, carry_out
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import Info, ResetAnswer, StepAnswer
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.monitor import Monitor, Step
from rollick.errors import Refused, RunFailed, flag
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import MASK

T = TypeVar("T")

# Each of these would have to step, reset or read one environment alone.
PER_ENV_OPTIONS = (
    "max_episode_steps",
    "action_repeat",
    "reward_function",
    "metrics_function",
    "end_on_life_loss",
)
# In a game whose agents keep their own time, `info` says for each whether it finished a step,
# whether it now starts an episode, and whether its last observation was never sent.
STEPPED, STARTED, LOST = "<stepped>", "<started>", "<lost>"


class GymnasiumVecEnv:
    def __init__(
        self, env: VectorEnv, codec: SpaceCodec, options: EnvOptions, plan: EpisodePlan
    ) -> None:
        if changed := options.changed(PER_ENV_OPTIONS):
            raise Refused(
                f"{flag(changed[0])} cannot reach inside a vector environment. Give rollick the "
                "single environment instead, with --num-envs."
            )
        if plan.stall_steps:
            raise Refused("A stalled episode cannot be cut inside a vector environment.")
        check_vector(env)
        self.env, self.codec, self.plan = env, codec, plan
        self.mode = mode_of(env)
        self.monitors = [Monitor(codec, options, index, None) for index in range(env.num_envs)]
        for monitor in self.monitors:
            monitor.is_training = plan.is_endless
        if plan.is_endless:
            self.monitors[0].watch_fractions(env.single_observation_space)
        self.resetting = np.zeros(env.num_envs, bool)
        self.episodes_left = [plan.share(index) for index in range(env.num_envs)]
        self.has_masks = has_masks(env)

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        self.resetting[:] = False
        answer = self._reset(seed=self.plan.seed_for(0, seedings[0]) // 2)
        frames = [r.begin(*x) for r, x in zip(self.monitors, answer, strict=True)]
        return [Step(frame, first_frame=frame, seeding=seedings[0]) for frame in frames]

    def step(self, actions: np.ndarray, orders: Sequence[int] | None = None) -> list[Step]:
        assert orders is None, "a vector environment resets and steps its sub-environments itself"
        return self._step(self.codec.actions.decode(actions))

    def step_decoded(self, actions: Sequence[object]) -> list[Step]:
        """Step with a member of the action space for each environment."""
        return self._step(batch_of(self.env.single_action_space, actions))

    def _step(self, batch: object) -> list[Step]:
        answers = _ask(lambda: step_each(self.env, batch, self.has_masks))
        steps = [self._read(index, answer) for index, answer in enumerate(answers)]
        ended = np.array([step.terminated or step.truncated for step in steps])
        self.resetting = ended & (self.mode is AutoresetMode.NEXT_STEP)
        if self.mode is AutoresetMode.DISABLED and ended.any():
            starts = self._reset(options={"reset_mask": ended})
            for index in np.flatnonzero(ended):
                frame = self.monitors[index].begin(*starts[index])
                steps[index] = steps[index]._replace(first_frame=frame)
        return steps

    def _read(self, index: int, answer: StepAnswer) -> Step:
        observation, reward, terminated, truncated, info = answer
        monitor = self.monitors[index]
        terminated, truncated = monitor.flag(terminated), monitor.flag(truncated)
        ended = terminated or truncated
        already_reset = ended and self.mode is AutoresetMode.SAME_STEP
        started = info.pop(STARTED, already_reset or self.resetting[index])
        # A cut with nothing to bootstrap from has no target, and only ends the step before it.
        valid = not (info.pop(LOST, False) and truncated)
        if not info.pop(STEPPED, not self.resetting[index]):
            if not started:
                return Step(monitor.frame(observation, info, live=False), score=monitor.score)
            frame = monitor.begin(observation, info)
            return Step(frame, first_frame=frame)
        if already_reset and "final_obs" not in info:
            raise monitor.failure("a same-step vector environment must give info['final_obs']")
        last, last_info = observation, info
        if already_reset:
            last, last_info = info["final_obs"], info.get("final_info", {})
        monitor.steps += 1
        monitor.length += 1
        reward = monitor.clip_reward(monitor.add_reward(reward, last_info))
        frame = monitor.after(last, last_info, terminated, live=not ended)
        step = Step(
            frame,
            reward,
            terminated,
            truncated,
            valid,
            score=monitor.score,
            cost=monitor.take_cost(),
            duration=monitor.take_duration(),
        )
        if ended or monitor.length >= (self.plan.cap or np.inf):
            # None can be stopped alone, so its episodes past its share are only left uncounted.
            step = step._replace(
                episode=monitor.episode() if self.episodes_left[index] > 0 else None
            )
            self.episodes_left[index] -= 1
            monitor.clear()
        return step._replace(first_frame=monitor.begin(observation, info)) if started else step

    def replay(self, logs: Sequence[tuple[int | None, np.ndarray]]) -> list[Any]:
        seeding = logs[0][0]
        steps = [None] * len(logs) if seeding is None else self.reset([seeding])
        for actions in zip(*(actions for _, actions in logs), strict=True):
            steps = self.step(np.array(actions))
        return steps

    def access(self, accesses: Sequence[Sequence[Access]]) -> list[list[object]]:
        """Its sub-environments step together, so they are all given the same."""
        answers = [carry_out(access, self.env) for access in accesses[0]]
        return [
            [x[index] if isinstance(x, EachOwn) else x for x in answers]
            for index in range(len(accesses))
        ]

    def masked(self) -> set[str]:
        return {""} if any(monitor.masked for monitor in self.monitors) else set()

    def _reset(self, **arguments: object) -> list[ResetAnswer]:
        return _ask(lambda: reset_each(self.env, self.has_masks, **arguments))


def _ask(question: Callable[[], T]) -> T:
    try:
        return question()
    except BaseException as error:
        raise importing.blame("The vector environment raised", error) from error


def batch_of(space: gymnasium.Space, members: Sequence[object]) -> object:
    """Join members of a space into the batch that a vector environment takes or gives."""
    empty = create_empty_array(space, len(members))
    assert empty is not None
    return concatenate(space, members, empty)


def check_vector(env: VectorEnv) -> None:
    base, shape = env.unwrapped, env.action_space.shape
    batch = shape[0] if shape else env.num_envs
    if batch == getattr(base, "batch_size", None) and batch < env.num_envs:
        raise Refused(
            f"The vector environment answers for {batch} of its {env.num_envs} copies at a time, "
            "and rollick steps them all together. Leave out its batch_size."
        )
    envs = getattr(base, "envs", ())
    if len({id(getattr(each, "unwrapped", each)) for each in envs}) < len(envs):
        raise Refused(
            "The vector environment holds one environment several times over. Have each of its "
            "functions make a new one."
        )


def has_masks(env: VectorEnv) -> bool:
    base = env.unwrapped
    return hasattr(base, "call") and all(base.call("has_wrapper_attr", "action_masks"))


def reset_each(env: VectorEnv, masked: bool, **arguments: Any) -> list[ResetAnswer]:
    """Reset, and give each sub-environment's observation and info."""
    answer = env.reset(**arguments)
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise RunFailed("A vector environment's reset must return (observations, infos).")
    return list(zip(*_split(env, *answer, masked), strict=True))


def step_each(env: VectorEnv, actions: object, masked: bool) -> list[StepAnswer]:
    """Step, and give each sub-environment's answer as it would give it alone."""
    answer: Any = env.step(actions)
    if isinstance(answer, tuple | list) and len(answer) == 6 and isinstance(answer[5], dict):
        answer = *answer[:2], *answer[3:5], answer[5] | {"cost": np.asarray(answer[2])}
    if not (isinstance(answer, tuple | list) and len(answer) == 5):
        raise RunFailed(
            "A vector environment's step must return (observations, rewards, terminations, "
            "truncations, infos)."
        )
    observations, infos = _split(env, answer[0], answer[4], masked)
    for name, column in zip(("rewards", "terminations", "truncations"), answer[1:4], strict=True):
        _check_count(env, name, len(column) if np.ndim(column) else 1, np.ndim(column) > 0)
    return list(zip(observations, *answer[1:4], infos, strict=True))


def _check_count(env: VectorEnv, name: str, count: int, is_batch: bool = True) -> None:
    if count != env.num_envs or not is_batch:
        raise RunFailed(
            f"The vector environment has {env.num_envs} copies, but gave {count} {name}. Give an "
            "array with one for each."
        )


def _split(
    env: Any, observations: object, infos: Info | list[Info] | None, masked: bool
) -> tuple[list[object], list[Info]]:
    parts = list(iterate(env.observation_space, observations))
    _check_count(env, "observations", len(parts))
    if isinstance(infos, list | tuple):
        _check_count(env, "infos", len(infos))
        own = [dict(info) for info in infos]
    else:
        own = [_info_of(index, infos or {}) for index in range(len(parts))]
    if masked and not any(MASK in info for info in own):
        for info, mask in zip(own, env.unwrapped.call("action_masks"), strict=True):
            info[MASK] = mask
    return parts, own


def mode_of(env: VectorEnv) -> AutoresetMode:
    # The attribute comes first: vector environments of one class can share a metadata dict.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(declared or AutoresetMode.NEXT_STEP)


def _info_of(index: int, infos: Info) -> Info:
    """Take one environment's part of an info, in which `_key` flags those that gave `key`."""
    return {
        key: _info_of(index, value) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if not key.startswith("_")
        and isinstance(value, dict | np.ndarray | list | tuple)
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
