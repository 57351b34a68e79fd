"""A bounded number of connections, among which one that does nothing gives way to a newcomer."""

import threading
import time
from collections import Counter
from collections.abc import Hashable

from haustra_server.dimse.protocol.pdu_stream import PduStream

_LOOK_SECONDS = 0.05


class ConnectionLimit:
    """The holder with the most connections gives way first, so a tower keeps its idle one."""

    def __init__(self, count: int, silent_seconds: float | None) -> None:
        """Only a connection that has been silent so long gives way; with None, any does."""
        self._count, self._silent_seconds = count, silent_seconds
        self._holders: dict[PduStream, Hashable] = {}
        self._changed = threading.Condition()

    def __contains__(self, stream: PduStream) -> bool:
        return stream in self._holders

    def take(self, stream: PduStream, holder: Hashable, patience: float = 0) -> bool:
        """False if all places are still in real use after `patience` seconds."""
        deadline = time.monotonic() + patience
        with self._changed:
            while stream not in self and len(self._holders) >= self._count:
                late = time.monotonic() >= deadline
                if loser := self._loser(holder, from_any=late):
                    del self._holders[loser]
                    loser.cut()
                elif late:
                    return False
                else:
                    self._changed.wait(_LOOK_SECONDS)
            self._holders[stream] = holder
            return True

    def leave(self, stream: PduStream) -> None:
        """Call it before closing, or a cut could reach the next owner of the descriptor."""
        with self._changed:
            self._holders.pop(stream, None)
            self._changed.notify_all()

    def clear(self, patience: float, idle_seconds: float = 0) -> None:
        """End each connection once it has been idle so long between messages, or time is up."""
        deadline = time.monotonic() + patience
        with self._changed:
            while self._holders:
                late = time.monotonic() >= deadline
                for stream in self._holders:
                    if late or (not stream.in_request and _silence(stream) > idle_seconds):
                        stream.cut()
                if late:
                    return
                self._changed.wait(_LOOK_SECONDS)

    def _loser(self, newcomer: Hashable, *, from_any: bool) -> PduStream | None:
        held = Counter(self._holders.values())
        fewest = held[newcomer] if from_any else max(held.values())
        candidates = (
            stream
            for stream, holder in self._holders.items()
            if held[holder] >= fewest
            and (self._silent_seconds is None or _silence(stream) >= self._silent_seconds)
        )
        return max(candidates, key=lambda w: (held[self._holders[w]], _silence(w)), default=None)


def _silence(stream: PduStream) -> float:
    since = stream.waiting_since
    return 0 if since is None else time.monotonic() - since
