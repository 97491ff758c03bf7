"""`Learner`, for a program that keeps its own loop."""

import atexit
import contextlib
import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import gymnasium
import numpy as np

from rollick import runtime
from rollick.agents.base import Agent
from rollick.agents.ppo import PPO
from rollick.api import PathLike, name_replaced, read_config, resuming
from rollick.callbacks.users import Given, as_callbacks, list_callbacks
from rollick.config.layers import AUTO, all_settings
from rollick.config.request import Request, request_for
from rollick.config.run import prepare_process
from rollick.envs.outside import Outside, Reader
from rollick.envs.vector.monitor import Step
from rollick.errors import Refused
from rollick.policy import file as policy_file
from rollick.policy.model import PolicyState
from rollick.policy.policy import Policy, act_from, contents_of
from rollick.spaces.lists import has_lists
from rollick.spaces.pointers import resize_for_space
from rollick.storage import folder, run_config
from rollick.training.launch import open_trainer
from rollick.training.own_loop import BackgroundSession, Session
from rollick.training.resuming import Earlier
from rollick.training.signals import NoSignals

MOST_EPISODES = 10_000  # that are in progress at once
USUAL_STEPS, USUAL_ITEMS = 100_000, 64
ONLY_FOR_TRAIN = {
    "env": "Your loop steps the environment. To evaluate on one, give eval_env.",
    "env_args": "Your loop makes the environment. For an eval_env, give eval_env_args.",
    "seeds": "Open one for each seed, with its own seed and out.",
    "debug": "To stop at a breakpoint in an algorithm, use rollick.train with debug=True.",
}

_open_folders: set[Path] = set()  # of this process's Learners


@dataclass
class OpenEpisode:
    reader: Reader
    lane: int | None = None  # in the run's state, while the run is learning
    is_waiting: bool = False  # for the outcome of an action
    outcome: Step | None = None  # that is recorded at the next action, which brings its mask
    is_whole: bool = True  # that outcome came with its observation
    policy_state: PolicyState | None = None  # once the run is over


class Learner:
    """Train from inside a loop of your own, by calling `act` and `observe` in turn.

    It takes an algorithm and the settings of `train`, and leaves the same run folder in `out`. If
    that already holds its run, it goes on from the last checkpoint. With `background`, updates run
    on another thread, and no call waits for one. Use it in a `with` block, or call `close`.

    A call that is out of order or has a bad value raises `Refused`, and changes nothing.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        algorithm: str | Agent | None = None,
        *,
        out: PathLike | None = None,
        config: PathLike | None = None,
        preset: str | bool | None = True,
        background: bool = False,
        callback: Given | Sequence[Given] = (),
        quiet: bool = False,
        trust: bool = False,
        **settings: object,
    ) -> None:
        factory = Outside.with_spaces(observation_space, action_space)
        if odd := next((name for name in settings if name in ONLY_FOR_TRAIN), None):
            raise Refused(f"A Learner takes no {odd}. {ONLY_FOR_TRAIN[odd]}")
        settings, path = _as_one_environment(settings), Path(out) if out else None
        callbacks = as_callbacks(list_callbacks(callback))
        if path and path.resolve() in _open_folders:
            raise Refused(
                f"Another Learner in this program has {path} open. Call its close first, or choose "
                "another out."
            )
        place: Path | Earlier | None = path
        with contextlib.ExitStack() as opened, contextlib.ExitStack() as computing:
            computing.enter_context(runtime.own_settings())
            if path and folder.holds_run(path):
                going_on = _reopen(path, algorithm, factory, trust, settings)
                request, place = opened.enter_context(going_on)
                _check_spaces(path, factory.recipe, request.settings.own_code)
            else:
                request = _new_request(algorithm, factory, config, preset, trust, settings)
                if path:
                    folder.check_free(path)
            trainer, _ = open_trainer(
                request, place, callbacks, opened, NoSignals(), quiet, computing=computing
            )
            self._session = BackgroundSession(trainer) if background else Session(trainer)
            _open_folders.add(resolved := trainer.path.resolve())
            opened.callback(_open_folders.discard, resolved)
            self._opened = opened.pop_all()
        self._actor = self._session.actor
        self._codec, self._options = trainer.config.codec, trainer.config.env
        self._episodes: dict[Hashable, OpenEpisode] = {}
        self._steps, self._is_closed = trainer.steps, False
        self.path = trainer.path
        """The run's folder."""
        atexit.register(self.close)

    @property
    def policy(self) -> Policy:
        """A copy of the current greedy policy. Once the run is over, it is the run's best."""
        return copy.copy(self._session.policy())

    @property
    def steps(self) -> int:
        """The number of outcomes that have counted toward the budget."""
        return self._steps

    @property
    def is_over(self) -> bool:
        """Whether the budget is spent or the run has been told to stop, so that no step counts."""
        return self._actor.sealed is not None

    def act(self, observation: object, *, mask: object = None, episode: Hashable = None) -> Any:
        """Return an action, which explores while the run learns, and is greedy once it is over.

        `mask` flags the legal moves. `episode` is any name that tells apart episodes which are in
        progress at once. An episode begins at its first action.
        """
        with self._actor.lock:
            own = self._find(episode) or self._open_episode()
            if own.is_waiting:
                raise Refused(
                    f"act was called twice{_in(episode)} with no observe between. Observe each "
                    "action's outcome, or give up its episode with abandon. Episodes that overlap "
                    "each need their own episode=."
                )
            if final := self._session.final:
                action = self._exploit(final, own, observation, mask)
            else:
                action = self._explore(own, observation, mask)
            own.is_waiting, self._episodes[episode] = True, own
            return action

    def observe(
        self,
        next_observation: object,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, object] | None = None,
        *,
        episode: Hashable = None,
        duration: float | None = None,
        action: object = None,
    ) -> None:
        """Give the outcome of the episode's last action, as a Gymnasium `step` returns it.

        `next_observation` may be None, unless the episode is truncated. `info` holds the costs that
        have a `limit`, and any other numbers to log. With the setting `durations`, `duration` is
        the time that the step took. `action` is the one that was really taken, if that was another.
        Unless learning is in the background, this call makes the updates that are due.
        """
        with self._actor.lock:
            own = self._find(episode)
            if not (own and own.is_waiting):
                raise Refused(
                    f"observe was called{_in(episode)} with no action waiting for its outcome. "
                    "Call act first, with the same episode=, and observe once for each act."
                )
            taken, ends = None if action is None else self._encode(action), (terminated, truncated)
            step = own.reader.add_outcome(next_observation, reward, ends, info, duration)
            if taken is not None and own.lane is not None:
                self._actor.replace_action(own.lane, taken)
            own.is_waiting, own.outcome = False, step
            own.is_whole = next_observation is not None or step.terminated
            self._steps += not self.is_over
            if step.episode:
                self._end_episode(episode, self._actor.lanes.release)
            end = self._session.end
            if self._steps >= end.steps or self._actor.episodes >= end.episodes:
                self._seal()
        self._session.work()

    def abandon(self, episode: Hashable = None) -> None:
        """Give up an episode that will never end, if it is in progress. Its steps are kept."""
        with self._actor.lock:
            if self._find(episode):
                self._end_episode(episode, self._actor.forget)

    def close(self) -> None:
        """Save the run and free its folder. If it is over, wait for any updates still owed."""
        self._close(waits=self.is_over)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._close(waits=self.is_over and kind is None)

    def _close(self, waits: bool) -> None:
        with self._actor.lock:
            if self._is_closed:
                return
            self._is_closed = True
        atexit.unregister(self.close)
        with self._opened:
            if not self._session.failure:
                with self._actor.lock:
                    self._seal()
            self._session.close(waits)

    def _find(self, episode: Hashable) -> OpenEpisode | None:
        """Return the episode if it is in progress, having checked that the Learner can go on."""
        if self._is_closed:
            raise Refused(
                f"This Learner is closed. Use its policy, or open another on {self.path} to go on."
            )
        self._session.check()
        try:
            return self._episodes.get(episode)
        except TypeError:
            raise Refused(f"episode={episode!r} cannot be a name. Give a number or text.") from None

    def _open_episode(self) -> OpenEpisode:
        if len(self._episodes) >= MOST_EPISODES:
            raise Refused(
                f"{MOST_EPISODES:,} episodes are in progress, which is the limit. End each with "
                "terminated or truncated, or give it up with abandon."
            )
        return OpenEpisode(Reader(self._codec, self._options, self._actor.room))

    def _explore(self, own: OpenEpisode, observation: object, mask: object) -> Any:
        actor = self._actor
        if mask is None and actor.is_masked and not self._codec.observations.mask_path:
            raise own.reader.failure("earlier actions had a mask, so give every one a mask")
        frame = own.reader.read(observation, mask, live=True)
        own.lane = actor.lanes.take() if own.lane is None else own.lane
        first = Step(frame, first_frame=frame)
        step = own.outcome._replace(next_frame=frame) if own.outcome else first
        with self._session.computing():
            action = self._codec.actions.decode_each(actor.take_step(own.lane, step))[0]
        own.outcome = None
        actor.is_masked |= mask is not None
        return action

    def _encode(self, action: object) -> np.ndarray:
        encoded = self._codec.actions.encode(action)
        if not np.isfinite(encoded).all():
            raise Refused(f"The action that was taken is {action!r}. Give a member of the space.")
        return encoded

    def _exploit(self, policy: Policy, own: OpenEpisode, observation: object, mask: object) -> Any:
        bases = (own.reader.base.fork(),) if own.reader.base else ()
        own.reader.read(observation, mask, live=True)
        if own.lane is not None:
            with self._session.computing():
                state, own.lane = self._actor.hand_over(own.lane), None
            own.policy_state = state and state._replace(bases=bases)
        own.policy_state, action = act_from(policy, own.policy_state, observation, mask, None)
        return action

    def _end_episode(self, episode: Hashable, give_back: Callable[[int], None]) -> None:
        own = self._episodes.pop(episode)
        if own.lane is not None:
            self._record(own, own.lane)
            give_back(own.lane)

    def _record(self, own: OpenEpisode, lane: int) -> None:
        """Record any outcome now, and not at a next action."""
        if own.outcome and not self.is_over:
            with self._session.computing():
                self._actor.take_step(lane, own.outcome, own.is_whole)

    def _seal(self) -> None:
        """Give the run its last steps. Their episodes may go on."""
        if self.is_over:
            return
        for own in self._episodes.values():
            if own.lane is not None:
                with self._actor.lanes.preserving(own.lane):
                    self._record(own, own.lane)
        self._actor.seal()


def _in(episode: Hashable) -> str:
    return "" if episode is None else f" for episode {episode!r}"


def _as_one_environment(settings: dict[str, object]) -> dict[str, object]:
    """Any number of episodes share one environment's place, and so one rollout."""
    declared = all_settings(PPO)
    count = declared["num_envs"].read(settings.pop("num_envs", 1))
    if "rollout_steps" in settings:
        settings["rollout_steps"] = count * declared["rollout_steps"].read(
            settings["rollout_steps"]
        )
    return settings


def _new_request(
    algorithm: str | Agent | None,
    factory: Outside,
    config: PathLike | None,
    preset: str | bool | None,
    trust: bool,
    settings: dict[str, object],
) -> Request:
    written = read_config(config, trust, name_replaced(algorithm, factory, None, settings))
    given = (written.settings if written else {}) | settings
    prepare_process(given)
    usual: dict[str, object] = {}
    if not isinstance(preset, str) and given.keys().isdisjoint({"steps", "episodes", "minutes"}):
        usual["steps"] = USUAL_STEPS
    observed = factory.recipe.observation_space
    if has_lists(observed) and given.keys().isdisjoint({"most_items", "pointer"}):
        usual["most_items"] = USUAL_ITEMS
    # A config may have these, but a change of recipe would drop the episodes in progress.
    settings = settings | {"fallbacks": None}
    return request_for(algorithm, factory, config, preset, None, **usual | settings)


def _reopen(
    path: Path,
    algorithm: str | Agent | None,
    factory: Outside,
    trust: bool,
    settings: dict[str, object],
) -> contextlib.AbstractContextManager[tuple[Request, Earlier]]:
    written = run_config.read(path).written
    if not written.is_own_loop:
        raise Refused(
            f"{path} holds a run that no Learner made. Choose another out. To start from that "
            f"run's policy, add init_from={str(path)!r}."
        )
    name, trained = _name_algorithm(algorithm or AUTO), _name_algorithm(str(written.algorithm))
    if name not in (AUTO, trained):
        raise Refused(f"{path} holds a run of {trained}, not {name}. Choose another out.")
    algorithm = None if name == AUTO else algorithm
    if "eval_env" in settings and written.settings["eval_env"] == "none":
        # Until now, evaluation was off for want of one.
        settings = {"eval_every": None} | settings
    return resuming(path, algorithm, factory, None, settings, trust)


def _name_algorithm(algorithm: str | Agent | type[Agent]) -> str:
    if isinstance(algorithm, str):
        return algorithm.strip().rpartition(":")[2].lower()
    return (algorithm if isinstance(algorithm, type) else type(algorithm)).__name__.lower()


def _check_spaces(path: Path, given: gymnasium.Env, own_code: dict[str, Any]) -> None:
    """A checkpoint fits any spaces of its shapes, though with other bounds it would act wrongly."""
    try:
        codec = contents_of(policy_file.load(path / policy_file.LATEST, **own_code)).codec
    except Refused:
        return  # There is none yet, or the checkpoint will write it again.
    actions = resize_for_space(codec, given.action_space).actions
    if not (codec.observations.fits(given.observation_space) and actions.fits(given.action_space)):
        raise Refused(
            f"{path} holds a run that reads {codec.observations} and gives {actions} actions, and "
            f"these spaces are {given.observation_space} and {given.action_space}. Give the spaces "
            "that it had, or choose another out."
        )
