"""Opening an environment once, to learn what it is before any setting is final."""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from typing import Any

from rollick.envs.allowance import SurveyAllowance
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.isolation import job_of
from rollick.envs.options import EnvOptions
from rollick.envs.outside import Outside
from rollick.envs.twin_check import matches
from rollick.envs.vector.subproc import SubprocVecEnv
from rollick.spaces.info import EnvInfo
from rollick.tasks import is_jax_env
from rollick.tasks.interface import JaxEnv
from rollick.tasks.twins import twin_of


@dataclass(frozen=True)
class Inspected:
    info: EnvInfo
    instance: Any = None  # as its factory made it; None if it is in the workers
    workers: SubprocVecEnv | None = None
    compiled: JaxEnv | None = None  # the instance itself, or its twin
    is_single: bool = False  # whether it may be a real machine, of which there is only one
    allowance: SurveyAllowance = field(default_factory=SurveyAllowance)

    def trains_compiled(self, options: EnvOptions, twin: bool) -> bool:
        return self.compiled is not None and twin and not options.need_python


def inspect(
    factory: EnvFactory,
    options: EnvOptions,
    workers: int,
    opened: contextlib.ExitStack,
    seed: int = 0,
    allowance: SurveyAllowance | None = None,
    twin: bool | None = None,
) -> Inspected:
    """Open the environment, or its workers. `seed` fixes what its constructor draws at random.

    A twin is offered if it is seen to match the environment, unless `twin` decides that.
    """
    job_of(opened).seed, allowance = seed, allowance or SurveyAllowance()
    if workers:
        processes = SubprocVecEnv(factory, workers, options, seed)
        opened.callback(processes.close)
        return Inspected(processes.info, workers=processes, allowance=allowance)
    instance = factory.make(options, opened)
    info, compiled = info_of(instance), instance if is_jax_env(instance) else None
    if isinstance(factory, Outside):
        allowance.may_play, allowance.is_capped = False, True
        info = dataclasses.replace(info, num_envs=1, repeatable=False)
        return Inspected(info, instance, allowance=allowance)
    is_single = options.single_instance or (factory.is_instance and not compiled)
    allowance.is_capped |= is_single
    if is_single and not info.is_vector:
        info = dataclasses.replace(info, num_envs=1)
    if factory.is_harmless and twin is not False and not (compiled or options.vary_env):
        compiled = twin_of(factory.id or str(factory.name), factory.arguments, instance)
        if compiled and not (twin or matches(compiled, instance)):
            note = f"{factory.label} differs from its JAX version, so it is stepped from Python."
            info, compiled = dataclasses.replace(info, notes=(*info.notes, note)), None
    return Inspected(info, instance, None, compiled, is_single, allowance)
