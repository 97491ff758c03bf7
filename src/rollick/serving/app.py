"""These are the routes of the Open Inference Protocol, with one more for outcomes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

import rollick
from rollick.core import MASK
from rollick.errors import Refused, RunFailed, warn
from rollick.serving import guard
from rollick.serving.deciding import Decider
from rollick.serving.protocol import MODEL, Json, Rejected, describe_tensor, dumps
from rollick.serving.swapping import Swapper

UPKEEP_SECONDS = 1.0
JSON_LENGTH = b"inference-header-content-length"

Handler = Callable[[guard.Headers, Receive], Awaitable[Response | Json]]


@dataclass(frozen=True)
class Endpoint:
    """Starlette would wrap a plain function in layers that take a tenth of a request's time."""

    server: "Server"
    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self.server.answer(self.handler, scope, receive)
        await response(scope, receive, send)


class Server:
    def __init__(self, decider: Decider, swapper: Swapper | None, token: bytes | None) -> None:
        self.decider, self.swapper, self.token = decider, swapper, token

    def make_app(self) -> Router:
        of_model: list[tuple[str, str, Handler]] = [
            ("POST", "/infer", self.infer),
            ("POST", "/outcome", self.outcome),
            ("GET", "/ready", self.ready),
            ("GET", "", self.describe_model),
        ]
        routes = [
            (method, f"/v2/models/{{model}}{version}{end}", handler)
            for version in ("", "/versions/{version}")
            for method, end, handler in of_model
        ]
        routes += [
            ("GET", "/v2", self.describe_server),
            ("GET", "/v2/health/live", self.health),
            ("GET", "/v2/health/ready", self.health),
            ("POST", "/v2/repository/models/{model}/load", self.load),
        ]

        async def elsewhere(headers: guard.Headers, receive: Receive) -> Json:
            known = (f"{how} {path}" for how, path, _ in routes if "version" not in path)
            raise Rejected(404, f"The routes are: {', '.join(known).format(model=MODEL)}.")

        listed = [Route(path, Endpoint(self, call), methods=[how]) for how, path, call in routes]
        listed.append(Route("/{rest:path}", Endpoint(self, elsewhere)))
        return Router(listed, lifespan=self._lifespan)

    async def answer(self, handler: Handler, scope: Scope, receive: Receive) -> Response:
        headers, status = dict(scope["headers"]), 200
        try:
            # A load balancer's probes have no token, and learn nothing.
            if not (self.token and handler == self.health):
                guard.check_caller(headers, self.token)
            self._check_model(scope["path_params"])
            answer = await handler(headers, receive)
        except Refused as reason:
            answer, status = {"error": str(reason)}, getattr(reason, "status", 400)
        except RunFailed as failure:
            warn(str(failure))
            answer, status = {"error": "The server failed, and its own output says why."}, 500
        if isinstance(answer, Response):
            return answer
        challenge = {"www-authenticate": "Bearer"} if status == 401 else None
        return Response(dumps(answer), status, challenge, "application/json")

    def _check_model(self, named: dict[str, str]) -> None:
        if named.get("model", MODEL) != MODEL:
            raise Rejected(404, f"The only model here is called {MODEL}.")
        if "version" in named and named["version"] != (version := self.decider.chooser.version):
            raise Rejected(404, f"The only version here is {version}. Name that, or none.")

    async def infer(self, headers: guard.Headers, receive: Receive) -> Response:
        body = await guard.read_body(headers, receive, self.decider.options.max_bytes)
        content, json_length = self.decider.infer(body, guard.read_count(headers, JSON_LENGTH))
        if json_length is None:
            return Response(content, media_type="application/json")
        length = {JSON_LENGTH.decode(): str(json_length)}
        return Response(content, headers=length, media_type="application/octet-stream")

    async def outcome(self, headers: guard.Headers, receive: Receive) -> Json:
        most = self.decider.options.max_bytes
        return self.decider.hear(await guard.read_body(headers, receive, most))

    async def ready(self, headers: guard.Headers, receive: Receive) -> Json:
        return {"name": MODEL, "ready": True}

    async def health(self, headers: guard.Headers, receive: Receive) -> Json:
        # The port opens only once the policy is compiled.
        return {"live": True, "ready": True}

    async def describe_server(self, headers: guard.Headers, receive: Receive) -> Json:
        extensions = ["binary_tensor_data", "sequence", "outcome"]
        return {"name": "rollick", "version": rollick.__version__, "extensions": extensions}

    async def describe_model(self, headers: guard.Headers, receive: Receive) -> Json:
        signature, version = self.decider.chooser.signature, self.decider.chooser.version
        inputs = {k: x for k, x in signature.inputs.items() if k != MASK or signature.needs_mask}
        tensors = {
            side: [describe_tensor(name, x.dtype, (-1, *x.shape)) for name, x in each.items()]
            for side, each in (("inputs", inputs), ("outputs", signature.outputs))
        }
        return {"name": MODEL, "versions": [version], "platform": "rollick_policy", **tensors}

    async def load(self, headers: guard.Headers, receive: Receive) -> Json:
        """Read the policy again now. Nothing in the request says from where."""
        if self.swapper is None:
            raise Refused("This server was not started on a policy's file, so has none to load.")
        await self.swapper.swap(self.decider)
        return {"name": MODEL, "version": self.decider.chooser.version}

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Router) -> AsyncIterator[None]:
        chores = [self._tidy, *([self._look_for_policy] if self.swapper else [])]
        tasks = [asyncio.create_task(_repeat(chore)) for chore in chores]
        yield
        for task in tasks:
            task.cancel()

    async def _tidy(self) -> None:
        self.decider.forget_idle()
        if self.decider.log:
            await asyncio.to_thread(self.decider.log.sync)

    async def _look_for_policy(self) -> None:
        if self.swapper and self.swapper.has_changed():
            await self.swapper.swap(self.decider)


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(UPKEEP_SECONDS)
        try:
            await chore()
        except (Refused, RunFailed) as error:
            warn(str(error))
