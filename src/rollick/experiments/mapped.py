"""A group of seeds as one program in this process, since a small run leaves most of a GPU idle."""

import contextlib
from collections.abc import Sequence

import rollick
from rollick import runtime
from rollick.callbacks import trackers
from rollick.config.layers import AUTO
from rollick.config.request import Request
from rollick.config.run import SELF, RunOptions
from rollick.envs.inspection import inspect
from rollick.errors import Refused, RunFailed
from rollick.experiments.trials import Trial
from rollick.loop.drivers.mapped_state import Group
from rollick.training.apart import Watch
from rollick.training.failures import explained
from rollick.training.signals import Signalled

PLATFORM, MOST_RUNS = "gpu", 64


def suits(request: Request, count: int) -> bool:
    """Return True for compiled runs on one GPU that need no process or clock of their own."""
    run, env = request.settings.run, request.settings.env
    is_timed = run.is_paced or request.algorithm == AUTO or run.fallbacks
    is_apart = is_timed or run.workers or run.watch_every or trackers.asked_for(run)
    is_apart = is_apart or env.single_instance or run.opponent not in (None, SELF)
    if is_apart or request.settings.is_offline or run.devices > 1 or not 1 < count <= MOST_RUNS:
        return False
    if not (runtime.full_name(run.device).startswith(PLATFORM) if run.device else _has_gpu(run)):
        return False
    runtime.prepare(run.threads)
    with contextlib.ExitStack() as opened:
        return inspect(request.factory, env, 0, opened).trains_compiled(env, run.twin)


def _has_gpu(run: RunOptions) -> bool:
    if not runtime.has_gpu_plugin():
        return False
    runtime.prepare(run.threads)
    return runtime.device().platform == PLATFORM


class Mapped:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.slots, self.group = len(trials), Group(sum(not x.is_done for x in trials))

    def run(self, trial: Trial, watch: Watch) -> None:
        try:
            function, arguments = trial.call(trial.path)
            with self.group.joined():
                getattr(rollick, function)(**arguments, callback=watch, quiet=True)
        except (Signalled, KeyboardInterrupt):
            pass
        except (Refused, RunFailed):
            raise
        except (Exception, SystemExit) as error:
            raise explained(error) from error
        finally:
            self.group.leave()

    def interrupt(self) -> None:
        """Each hears the signal for itself."""
