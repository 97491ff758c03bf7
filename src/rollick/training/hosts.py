"""A run over several devices: what its first host tells the others, and what they then do."""

import contextlib
import dataclasses
import ipaddress
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from rollick import runtime
from rollick.config import file as config_file
from rollick.config.request import request_for
from rollick.config.run import RunOptions
from rollick.envs.inspection import inspect
from rollick.envs.vector.compiled import CompiledEnv
from rollick.errors import Refused, warn
from rollick.loop.drivers.devices import Devices, connected, text_of_first_host
from rollick.loop.drivers.mapped_state import JOINED, MappedState
from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.drivers.sharded_state import ShardedState
from rollick.loop.state import RunState, seeds_from
from rollick.resolve.rules import resolve
from rollick.storage.progress import Progress
from rollick.training.build import Built, build

# The first host alone does these.
NOT_FOR_OTHERS: dict[str, Any] = {
    "eval_every": 0,
    "keep_at": (),
    "video_every": 0,
    "watch_every": 0,
}


def set_up(options: RunOptions, opened: contextlib.ExitStack) -> Devices | None:
    """JAX, for a run with these options. Gives its devices if there are several."""
    runtime.prepare(options.threads, options.devices // options.hosts)
    if options.coordinator and options.hosts > 1:
        warn_if_exposed(options.coordinator)
        opened.enter_context(connected(options.coordinator, options.hosts, 0))
    opened.enter_context(runtime.using(options.device))
    if options.devices == 1:
        return None
    devices = Devices(options.devices, options.hosts)
    if options.hosts > 1:
        opened.callback(lambda: devices.dismiss())
    return devices


def warn_if_exposed(coordinator: str) -> None:
    """Warn that the hosts trust whoever reaches them, unless they meet on loopback."""
    host = coordinator.rpartition(":")[0].strip("[]")
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not is_loopback:
        warn(
            f"The hosts meet at {coordinator} with no authentication or encryption. Whoever can "
            "reach that address can read the run, and can name code for a joining host to import. "
            "Use only a network that you trust."
        )


def check_can_spread(built: Built) -> None:
    if built.config.run.hosts > 1 and not isinstance(built.env, CompiledEnv):
        raise Refused(
            "Several hosts need an environment written in JAX, and no option that steps it from "
            "Python. Leave out --hosts."
        )


def packed(state: RunState, devices: Devices | None, built: Built) -> PackedState:
    if devices is None:
        group = JOINED.get()
        return MappedState(state, group) if group else PackedState(state)
    if devices.hosts > 1:
        config = config_file.text_of(built.config)
        text_of_first_host(json.dumps([config, dataclasses.asdict(built.progress)]))
    return ShardedState(state, devices)


def join(coordinator: str, hosts: int, host: int) -> None:
    """Lend this machine's devices to the run that waits at `coordinator`, until that ends.

    It imports the environment and the algorithm that the run names, so join only your own.
    """
    if not 0 < host < hosts:
        raise Refused(f"With {hosts} hosts, --host is from 1 to {hosts - 1}: 0 is the run's own.")
    with contextlib.ExitStack() as opened:
        runtime.prepare()
        warn_if_exposed(coordinator)
        opened.enter_context(connected(coordinator, hosts, host))
        opened.enter_context(runtime.using(None))
        if not (told := text_of_first_host()):
            raise Refused(f"The run at {coordinator} ended before it began. See its message.")
        text, facts = json.loads(told)
        file = Path(opened.enter_context(tempfile.TemporaryDirectory()), config_file.NAME)
        file.write_text(text, encoding="utf-8")
        request = request_for(config=file, **NOT_FOR_OTHERS)
        inspected = inspect(request.factory, request.settings.env, 0, opened)
        config = resolve(request, inspected.info)
        # Its state comes from the first host, as if it were resumed.
        built = build(config, inspected, Progress(**facts | {"steps": 1}), opened)
        state = built.blank(seeds_from(0))
        if config.run.is_paced:
            state = state._replace(clock=state.clock._replace(pace=np.zeros(4, np.float32)))
        spread = ShardedState(state, Devices(config.run.devices, hosts))
        built.driver_class(built.loop, spread, built.env)
        spread.follow()
