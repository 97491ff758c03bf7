"""A served policy's file is watched here, and a new one is swapped in once it is ready."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from rollick.errors import Refused, RunFailed
from rollick.policy.file import BEST, LATEST
from rollick.policy.policy import Policy
from rollick.serving.choosers import PolicyChooser
from rollick.serving.deciding import Decider
from rollick.serving.signature import Signature


class Swapper:
    def __init__(self, path: Path, load: Callable[[], Policy], declared: Signature | None) -> None:
        self.path, self._load, self._declared = path, load, declared
        self._stamp: list[tuple[int, ...]] = []
        self._lock = asyncio.Lock()

    def _read_stamp(self) -> list[tuple[int, ...]]:
        """Describe the files that the path may stand for, through any links."""
        stamps = list[tuple[int, ...]]()
        for path in (self.path / BEST, self.path / LATEST) if self.path.is_dir() else (self.path,):
            with contextlib.suppress(OSError):
                facts = path.stat()
                stamps.append((facts.st_ino, facts.st_size, facts.st_ctime_ns))
        return stamps

    def has_changed(self) -> bool:
        return self._read_stamp() != self._stamp

    def load(self) -> PolicyChooser:
        # Noted first, so that a file which is still being written is tried again.
        self._stamp = self._read_stamp()
        return PolicyChooser(self._load(), self._declared)

    async def swap(self, decider: Decider) -> None:
        """Load and compile on another thread, while the old policy goes on answering."""
        async with self._lock:
            old = decider.chooser.version
            try:
                if (chooser := await asyncio.to_thread(self.load)).version == old:
                    return
                decider.swap(chooser)
            except (Refused, RunFailed) as reason:
                raise Refused(
                    f"Version {old} is still served, and not what is now in {self.path}: "
                    f"{str(reason).rstrip('.')}."
                ) from None
            print(f"Serving version {chooser.version}, from {self.path}.", flush=True)
