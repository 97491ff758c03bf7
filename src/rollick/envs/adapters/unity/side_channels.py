"""API 1.5's side channels: settings for the engine and the scene, and the game's statistics."""

import struct
from collections.abc import Iterable, Mapping
from typing import Self
from uuid import UUID

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
TIME_SCALE, TARGET_FRAME_RATE, CAPTURE_FRAME_RATE = 2, 3, 4
MOST_RECENT, SUM = 1, 2  # the other ways to combine a statistic's readings take their mean


def settings(time_scale: float, parameters: Mapping[str, float]) -> bytes:
    engine = [struct.pack("<if", TIME_SCALE, time_scale)]
    if time_scale > 1:
        # As the makers train: no limit on frames, and each one worth a sixtieth of a second.
        engine += [struct.pack("<ii", TARGET_FRAME_RATE, -1)]
        engine += [struct.pack("<ii", CAPTURE_FRAME_RATE, 60)]
    records = [(ENGINE, payload) for payload in engine]
    for key, value in parameters.items():
        records.append((PARAMETERS, _sized(key.encode()) + struct.pack("<if", 0, value)))
    return b"".join(channel + _sized(payload) for channel, payload in records)


class Statistic(float):
    """A number that stands for `count` readings, which were combined by the game's `method`."""

    def __new__(cls, value: float, method: int, count: int = 1) -> Self:
        return super().__new__(cls, value)

    def __init__(self, value: float, method: int, count: int = 1) -> None:
        self.method, self.count = method, count

    def followed_by(self, later: "Statistic") -> "Statistic":
        count = self.count + later.count
        mean = (self * self.count + later * later.count) / count
        value = {MOST_RECENT: later, SUM: self + later}.get(later.method, mean)
        return Statistic(value, later.method, count)


def add_up(totals: dict[str, Statistic], readings: Iterable[tuple[str, Statistic]]) -> None:
    for name, reading in readings:
        totals[name] = totals[name].followed_by(reading) if name in totals else reading


def statistics(data: bytes) -> dict[str, Statistic]:
    """Read the statistics of one report."""
    found: dict[str, Statistic] = {}
    at = 0
    while at < len(data):
        channel, length = struct.unpack_from("<16si", data, at)
        if channel == STATISTICS:
            (size,) = struct.unpack_from("<i", data, at + 20)
            key, value, method = struct.unpack_from(f"<{size}sfi", data, at + 24)
            add_up(found, [(key.decode(errors="replace"), Statistic(value, method))])
        at += 20 + max(length, 0)
    return found


def _sized(payload: bytes) -> bytes:
    return struct.pack("<i", len(payload)) + payload
