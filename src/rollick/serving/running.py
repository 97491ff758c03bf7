"""A server is run here until a signal stops it."""

import contextlib
import gc
import os
import socket
from collections.abc import Callable

import uvicorn

from rollick.errors import Refused, warn
from rollick.evaluation.script import Script, load_controller
from rollick.serving import guard
from rollick.serving.app import Server
from rollick.serving.choosers import Chooser
from rollick.serving.deciding import Decider
from rollick.serving.options import ServeOptions
from rollick.serving.protocol import MODEL
from rollick.serving.swapping import Swapper
from rollick.training.signals import Signals

MOST_CONNECTIONS = 1024
# Longer than a client's or a proxy's own, so that none sends on a connection as it is closed.
KEEP_ALIVE_SECONDS, LAST_SECONDS = 650, 5


def serve(choose: Callable[[], Chooser], swapper: Swapper | None, options: ServeOptions) -> None:
    """Serve what `choose` gives, which is called only once the address is known to be allowed."""
    family, address, token = guard.find_address(options.host, options.port)
    rule = None if options.shadow is None else load_controller(options.shadow)
    if not isinstance(rule, Script | None):
        raise Refused("--shadow takes a rule: a function, given as file.py:name.")
    if options.log is None and (options.explore or (rule and swapper)):
        warn("Without --log FOLDER, nothing is kept of what --explore or --shadow shows.")
    with contextlib.ExitStack() as opened:
        listener = opened.enter_context(_bind(family, address))
        chooser = opened.enter_context(contextlib.closing(choose()))
        decider = opened.enter_context(contextlib.closing(Decider(chooser, rule, options)))
        config = uvicorn.Config(
            Server(decider, swapper, token).make_app(),
            http=guard.BoundedHttp,
            ws="none",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=LAST_SECONDS,
        )
        # Searching all of JAX's objects for garbage would hold up a request for 100 ms.
        gc.freeze()
        opened.callback(gc.unfreeze)
        # uvicorn raises a signal again once it has answered the last request. This holds it back
        # until the log is closed and any run is saved.
        signals = opened.enter_context(Signals())
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        place = f"[{host}]" if family == socket.AF_INET6 else host
        who = f"{rule.name} answers" if rule else f"Serving version {chooser.version}"
        print(f"{who} at http://{place}:{port}/v2/models/{MODEL}", flush=True)
        uvicorn.Server(config).run([listener])
    if signals.has_come():
        signals.deliver()


def _bind(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    # asyncio turns off Nagle's delay only for a socket that names its protocol.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if os.name == "posix":
        # So that a restart need not wait for old connections. On Windows it would share the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise Refused(
            f"Cannot listen on {address[0]}, port {address[1]}: {error.strerror}. Give another "
            "--port or --host."
        ) from None
    return listener
