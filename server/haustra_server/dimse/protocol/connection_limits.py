"""A bounded number of connections, among which one that does nothing gives way to a newcomer."""

import threading
import time
from collections import Counter
from collections.abc import Hashable

from haustra_server.dimse.protocol.pdu_stream import Wire

_LOOK_SECONDS = 0.05


class Places:
    """The holder with the most connections gives way first, so a tower keeps its idle one."""

    def __init__(self, count: int, silent_seconds: float | None) -> None:
        """Only a connection that has been silent so long gives way; with None, any does."""
        self._count, self._silent_seconds = count, silent_seconds
        self._holders: dict[Wire, Hashable] = {}
        self._changed = threading.Condition()

    def __contains__(self, wire: Wire) -> bool:
        return wire in self._holders

    def take(self, wire: Wire, holder: Hashable, patience: float = 0) -> bool:
        """False if all places are still in real use after `patience` seconds."""
        deadline = time.monotonic() + patience
        with self._changed:
            while wire not in self and len(self._holders) >= self._count:
                late = time.monotonic() >= deadline
                if loser := self._loser(holder, from_any=late):
                    del self._holders[loser]
                    loser.cut()
                elif late:
                    return False
                else:
                    self._changed.wait(_LOOK_SECONDS)
            self._holders[wire] = holder
            return True

    def leave(self, wire: Wire) -> None:
        """Call it before closing, or a cut could reach the next owner of the descriptor."""
        with self._changed:
            self._holders.pop(wire, None)
            self._changed.notify_all()

    def clear(self, patience: float, idle_seconds: float = 0) -> None:
        """End each connection once it has been idle so long between messages, or time is up."""
        deadline = time.monotonic() + patience
        with self._changed:
            while self._holders:
                late = time.monotonic() >= deadline
                for wire in self._holders:
                    if late or (not wire.in_request and _silence(wire) > idle_seconds):
                        wire.cut()
                if late:
                    return
                self._changed.wait(_LOOK_SECONDS)

    def _loser(self, newcomer: Hashable, *, from_any: bool) -> Wire | None:
        held = Counter(self._holders.values())
        fewest = held[newcomer] if from_any else max(held.values())
        candidates = (
            wire
            for wire, holder in self._holders.items()
            if held[holder] >= fewest
            and (self._silent_seconds is None or _silence(wire) >= self._silent_seconds)
        )
        return max(candidates, key=lambda w: (held[self._holders[w]], _silence(w)), default=None)


def _silence(wire: Wire) -> float:
    since = wire.waiting_since
    return 0 if since is None else time.monotonic() - since
