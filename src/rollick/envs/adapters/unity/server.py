"""The gRPC server that a game dials. Each call waits here until the trainer has its answer."""

import functools
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent import futures

import grpc

from rollick.envs.adapters import launching

LARGEST = 2**30  # bytes in a message; gRPC's own 4 MiB is too few for many cameras


class Daemons(futures.ThreadPoolExecutor):
    """A pool's own threads would keep Python from exiting while a call waits for its answer."""

    def submit(
        self, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> futures.Future:
        future: futures.Future = futures.Future()

        def run() -> None:
            future.set_result(function(*args, **kwargs))

        threading.Thread(target=run, daemon=True).start()
        return future


class Server:
    def __init__(self, port: int, services: Iterable[str]) -> None:
        """Port 0 is any that is free."""
        self.calls: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        handlers = [
            grpc.method_handlers_generic_handler(
                f"communicator_objects.{name}",
                {
                    "Exchange": grpc.unary_unary_rpc_method_handler(
                        functools.partial(self._hold, name)
                    )
                },
            )
            for name in services
        ]
        # Otherwise two runs could share a port, and each get some of the other's game.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", LARGEST)]
        self.server = grpc.server(Daemons(), handlers, options=options)
        try:
            self.port = self.server.add_insecure_port(f"{launching.LOOPBACK}:{port}")
        except RuntimeError:
            cure = "End that, or give another with --env-args worker_id=... or port=..."
            raise launching.port_in_use(port, cure) from None
        self.server.start()

    def _hold(self, service: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        self.calls.put((service, request))
        return self.answers.get()

    def close(self, farewell: bytes) -> None:
        self.answers.put(farewell)
        self.server.stop(grace=1).wait()
