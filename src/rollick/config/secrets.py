"""Keeping passwords and keys out of files, and an environment's text out of what is sent around.

A run's own files hold every argument but those that are recognised as secrets. No pattern finds
them all, so pages, trackers and notifications leave out any text, and show a digest in its place.
"""

import contextlib
import functools
import hmac
import itertools
import numbers
import os
import re
import secrets
from collections.abc import Iterator, Mapping

import platformdirs

from rollick.config.identity import fingerprint

KEY_VARIABLE = "ROLLICK_DIGEST_KEY"

# These are matched against a name in lower case, with _ between its words.
SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|secret|credential|authori[sz]ation"
    r"|(api|access|private|licen[cs]e|auth|account|client)_?(key|token)"
    r"|(^|_)(token|auth|pwd|creds|jwt|bearer|cookies?|webhook|session_?id)($|_)|token$"
)
# These may also name a count or a socket, as in n_pass=3 or gpio_pin=17.
LIKELY_NAME = re.compile(r"(^|_)(key|pass|pw|pin|psk|pat|sas|sig|signature|otp)(_?\d*)$")
# A key of one of these kinds is for looking something up.
LOOKUP_KEY = re.compile(
    r"(^|_)(obs|observation|state|action|reward|cost|info|goal|mask|image|pixel|metric|sort|group"
    r"|index|column|primary|foreign)s?_key$"
)
SECRET_TEXT = re.compile(
    r"://[^/\s]{0,500}@"  # a URL with a user
    r"|[\w.-]:[^\s:/@]{1,200}@[\w(]"  # user:password@host
    r"|(?i:\bbearer )\s*\S|\bBasic [A-Za-z0-9+/]{8,}={0,2}(?!\S)(?<![a-z]{7})"
    r"|PRIVATE KEY-----|hooks\.slack\.com/|/api/webhooks/"
    r"|\b(sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|AIza|eyJ)[\w-]{16}"
    r"|\bA[KS]IA[A-Z0-9]{16}"
)
# The name in password=..., "token": ... or --api-key ...
NAME_IN_TEXT = re.compile(
    r"""(?<![\w-])(?:([\w-]{1,60})["']?\s{0,8}[=:](?![/\\])|--([\w-]{1,60}) )"""
)
RANGE = re.compile(r"[-+\d.e]{1,30}\.\.[-+\d.e]{1,30}")
WORD = re.compile(r"\w{4,}")


def is_secret(name: str, value: object) -> bool:
    """Return True if this argument, or any part of it, is recognised as a password or a key."""
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, Mapping):
        return any(
            holds_secret(str(key)) or is_secret(str(key), item) or is_secret(name, item)
            for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        # A header may be a pair of a name and a value, and a command is a list of words.
        pairs = [
            (label, item)
            for label, item in itertools.pairwise(value)
            if isinstance(label, str) and (len(value) == 2 or label.startswith("-"))
        ]
        if any(SECRET_NAME.search(_in_words(label)) and item for label, item in pairs):
            return True
        return any(is_secret(name, item) for item in value)
    if isinstance(value, numbers.Real):
        return bool(SECRET_NAME.search(_in_words(name))) or (
            _is_secret_name(name) and float(value) > 999
        )
    return _is_secret_name(name) or any(map(holds_secret, _texts(value)))


def holds_secret(text: str) -> bool:
    """Return True if a secret is recognised inside this text, such as a URL or a header."""
    names = (first or second for first, second in NAME_IN_TEXT.findall(text))
    return bool(SECRET_TEXT.search(text)) or any(map(_is_secret_name, names))


def _is_secret_name(name: str) -> bool:
    words = _in_words(name)
    is_likely = LIKELY_NAME.search(words) and not LOOKUP_KEY.search(words)
    return bool(is_likely or SECRET_NAME.search(words))


@functools.lru_cache(1024)
def _in_words(name: str) -> str:
    """Return authToken, Auth-Token or AUTH_TOKEN as auth_token."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|\W+", "_", name).lower()


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def shown(name: str, value: object, show_text: bool = False) -> str:
    """Return an environment's argument as a page or a tracker may show it."""
    return str(sendable({name: value}, show_text)[name])


def sendable(arguments: Mapping[str, object], show_text: bool = False) -> dict[str, object]:
    """Return the arguments with a digest in place of each that may not be shown."""
    return {
        name: value
        if (show_text or has_only_numbers(value)) and not is_secret(name, value)
        else f"<text {digest(value)}>"
        for name, value in arguments.items()
    }


def shown_varied(varied: Mapping[str, list[object]], show_text: bool = False) -> str:
    """Return each argument that is varied and the values that it takes, likewise."""
    groups = ([name, *(shown(name, x, show_text) for x in own)] for name, own in varied.items())
    return "; ".join(map(" ".join, groups))


def has_only_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(has_only_numbers, value))
    if isinstance(value, str):
        return bool(RANGE.fullmatch(value))
    return value is None or isinstance(value, numbers.Real)


def redacted(message: str, arguments: object) -> str:
    """Return an error's message without any word of these arguments, or a line with a secret."""
    hidden = {word for text in _texts(arguments) for word in WORD.findall(text)}
    lines = ("..." if holds_secret(line) else line for line in message.splitlines())
    return WORD.sub(lambda word: "..." if word[0] in hidden else word[0], "\n".join(lines))


def digest(value: object) -> str:
    """Return a few digits that tell values apart. No guess can be tested without the user's key."""
    return hmac.new(digest_key().encode(), fingerprint(value).encode(), "sha256").hexdigest()[:8]


def digest_key() -> str:
    return os.environ.get(KEY_VARIABLE) or _stored_key()


@functools.cache
def _stored_key() -> str:
    """Return this user's key, made at its first use. With no home folder it lasts one process."""
    path, key = platformdirs.user_data_path("rollick") / "digest-key", secrets.token_hex(16)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        if not path.stat().st_size:
            with path.open("a") as file:
                file.write(key)
        # Of processes that come at once, the first to write decides.
        return path.read_text()[: len(key)]
    return key
