"""The guard says who may call a server, and how much they may send."""

import asyncio
import hmac
import ipaddress
import os
import re
import socket
import zlib
from collections.abc import Mapping

from starlette.types import Receive
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rollick.errors import Refused
from rollick.serving.options import TOKEN
from rollick.serving.protocol import Rejected

SHORTEST_TOKEN = 16
HEAD_BYTES, REQUEST_SECONDS = 2**16, 30
OFFER_OF_HTTP2 = b"\r\nUpgrade: h2c"
LOOPBACK_HOST = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
MAKE_ONE = f'{TOKEN}=$(python -c "import secrets; print(secrets.token_urlsafe())")'

Headers = Mapping[bytes, bytes]


def find_address(
    host: str, port: int
) -> tuple[socket.AddressFamily, tuple[str, int], bytes | None]:
    """Return where to listen and the token to ask for, which only loopback may go without."""
    token = os.environ.get(TOKEN, "").strip()
    if token and not (len(token) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise Refused(
            f"${TOKEN} needs {SHORTEST_TOKEN} or more ASCII characters. Make one with: export "
            f"{MAKE_ONE}"
        )
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        raise Refused(
            f"--host takes an address of this machine, such as 127.0.0.1, and {host} is none. "
            f"0.0.0.0 is all of them, and needs a token in ${TOKEN}."
        ) from None
    if not (address.is_loopback or token):
        raise Refused(
            f"Other machines can reach {address}, so it needs a token, which clients send as "
            f"`Authorization: Bearer TOKEN`. Make one with: export {MAKE_ONE}"
        )
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    return family, (str(address), port), token.encode() or None


def check_caller(headers: Headers, token: bytes | None) -> None:
    """Refuse a request without the token. If there is none, refuse what a web page has sent."""
    if token:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if not (hmac.compare_digest(given.strip(), token) and scheme.lower() == b"bearer"):
            raise Rejected(401, "This server needs its token, as `Authorization: Bearer TOKEN`.")
    # Any page may post to loopback, and one whose name has been pointed there may read the answer.
    elif b"origin" in headers or not LOOPBACK_HOST.fullmatch(headers.get(b"host", b"localhost")):
        raise Rejected(
            403,
            "With no token, this server answers only programs that call it as localhost or "
            f"127.0.0.1, and no web page. For other callers, start it with ${TOKEN} set.",
        )


def read_count(headers: Headers, name: bytes) -> int | None:
    if (text := headers.get(name)) is not None and not (text.isdigit() and len(text) < 20):
        raise Refused(f"The header {name.decode()} must be a count of bytes.")
    return None if text is None else int(text)


async def read_body(headers: Headers, receive: Receive, most: int) -> bytes:
    """Read a request's body, and stop as soon as it is too large, compressed or not."""
    size, pieces, has_more = read_count(headers, b"content-length") or 0, [], True
    _check_size(size, most)
    size = 0
    while has_more:
        if (message := await receive())["type"] != "http.request":
            raise Refused("The connection closed before the whole body had come.")
        pieces.append(message.get("body", b""))
        _check_size(size := size + len(pieces[-1]), most)
        has_more = message.get("more_body", False)
    body, encoding = b"".join(pieces), headers.get(b"content-encoding", b"identity").lower()
    if encoding == b"identity":
        return body
    if encoding not in (b"gzip", b"deflate"):
        raise Rejected(415, "A body may be compressed by gzip or deflate, and by nothing else.")
    try:
        # Adding 32 lets zlib tell the two apart.
        body = zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(body, most + 1)
    except zlib.error as error:
        raise Refused(f"The body is not {encoding.decode()}: {error}.") from None
    _check_size(len(body), most)
    return body


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise Rejected(413, f"The body is over the limit of {most:,} bytes (--max-bytes).")


class BoundedHttp(HttpToolsProtocol):
    """This is uvicorn's quick parser, which has no limit on a head's size or a request's time."""

    head_bytes: int | None = 0  # that have come of a head, or None within a body
    is_within_request = False
    timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        if self.head_bytes is not None:
            self.head_bytes += len(data)
            data = _without_offer(data) if OFFER_OF_HTTP2 in data else data
        super().data_received(data)
        if (self.head_bytes or 0) > HEAD_BYTES:
            self._refuse(f"The headers are over the limit of {HEAD_BYTES:,} bytes.")
        elif self.is_within_request and self.timer is None:
            reason = f"The request took over {REQUEST_SECONDS} seconds to come."
            self.timer = self.loop.call_later(REQUEST_SECONDS, self._refuse, reason)

    def on_message_begin(self) -> None:
        self.is_within_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.head_bytes, self.is_within_request, self.timer = 0, False, None
        super().on_message_complete()

    def _refuse(self, reason: str) -> None:
        if not self.transport.is_closing():
            self.send_400_response(reason)


def _without_offer(data: bytes) -> bytes:
    """Java's client offers HTTP/2 by default, and the parser drops the body of such a request."""
    head, gap, rest = data.partition(b"\r\n\r\n")
    return head.replace(OFFER_OF_HTTP2, b"") + gap + rest
