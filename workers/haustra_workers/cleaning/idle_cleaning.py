"""Cleaning frames before anyone asks for them, in a worker that has nothing else to do."""

import time

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.cleaning.scheduling import queue_ahead
from haustra.export.states import UNDER_WAY

QUIET_SECONDS = 2.0
"""A worker waits this long after its last other work, since frames come in runs."""


class CleaningAhead:
    """Each worker reads the change log from its start, and so finds what a changed cleaner owes."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._positions: dict[int, int] = {}
        """By version id."""
        self._busy_at = time.monotonic()

    def put_off(self) -> None:
        self._busy_at = time.monotonic()

    def is_due(self) -> bool:
        if time.monotonic() - self._busy_at < QUIET_SECONDS:
            return False
        with self._archive.database.read() as connection:
            return not connection.scalar(sa.select(sa.exists().where(UNDER_WAY)))

    def queue_more(self, version_id: int) -> bool:
        """False once every frame has been looked at."""
        position = self._positions.get(version_id, 0)
        self._positions[version_id] = queue_ahead(self._archive, version_id, position)
        if self._positions[version_id] == position:
            self.put_off()
            return False
        return True
