"""An admin's look at an export, before a researcher may have it.

The export is packed before its review. So it is done as soon as it is released, unless a frame
was dropped or restored: then a worker packs it again, from the very pictures that were reviewed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog.lookup import FrameKey
from haustra.cleaning.findings import HeldBack
from haustra.db.engine import Lock, Now
from haustra.db.schema import export_frames, exports
from haustra.errors import GoneError, NotFoundError, NotReadyError, StaleError
from haustra.export import drops, leases, listing
from haustra.export.drops import DROPPED
from haustra.export.snapshot import study_uids_of, study_uids_of_frames
from haustra.export.staging import Stage, still_there
from haustra.export.states import State

_OFFERED = export_frames.c.left_out.is_(None)
_HELD_BACK = export_frames.c.left_out.in_(list(HeldBack))
_REVIEWABLE = export_frames.c.doubt.is_not(None) & (_OFFERED | _HELD_BACK)
_DROPPED = _OFFERED & export_frames.c.overruled
_RESTORED = _HELD_BACK & export_frames.c.overruled


@dataclass(frozen=True)
class ReviewFrame:
    frame_id: str
    doubt: float
    """From 0 to 1, for choosing what to look at first. It is not a probability."""
    held_back: str | None
    """Why the cleaner would leave it out."""
    keep: bool
    """Whether it leaves when the export is released."""


@dataclass(frozen=True)
class Tally:
    offered: int
    """The frames that the cleaner passed."""
    held_back: int
    dropped: int
    restored: int

    @property
    def leaving(self) -> int:
        return self.offered - self.dropped + self.restored


class Review:
    """An export that is in review. Only an admin's request may open one."""

    def __init__(self, archive: Archive, who: Actor, name: str) -> None:
        self._archive, self._who = archive, who
        with archive.database.read() as connection:
            self.export = listing.find_export(connection, who, name)
            row = self._row(connection)
        self._id = row.id
        self._stage = Stage(archive.settings, name, row.lease)
        self._ours = export_frames.c.export_id == row.id

    def page(self, limit: int, offset: int = 0, held_back: bool | None = None) -> list[ReviewFrame]:
        """The most doubtful first. No choice changes the order, so paging skips no frame."""
        wanted = sa.select(export_frames).where(self._ours, _REVIEWABLE)
        if held_back is not None:
            wanted = wanted.where(_HELD_BACK if held_back else _OFFERED)
        wanted = wanted.order_by(export_frames.c.doubt.desc(), export_frames.c.id)
        with self._archive.database.read() as connection:
            rows = connection.execute(wanted.limit(limit).offset(offset)).all()
        self._record_view([row.id for row in rows])
        return [_described(row) for row in rows]

    def tally(self) -> Tally:
        with self._archive.database.read() as connection:
            return self._tally(connection)

    def picture(self, frame_id: str) -> bytes:
        """The PNG file that would leave."""
        with self._archive.database.read() as connection:
            frame = self._find(connection, frame_id)
        self._record_view([frame.id])
        with still_there():
            return self._stage.files(frame.id)["image"]

    def choose(self, frame_id: str, keep: bool) -> ReviewFrame:
        """Drop a frame, restore one that was held back, or undo either."""
        with self._archive.database.write(Lock.CATALOGUE) as connection:
            self._row(connection)
            frame = self._find(connection, frame_id)
            if keep and not self._stage.has(frame.id):
                raise GoneError("The frame has no cleaned picture, so it cannot be kept")
            overruled = keep != (frame.left_out is None)
            choice = export_frames.update().filter_by(id=frame.id).values(overruled=overruled)
            connection.execute(choice)
            if keep:
                drops.forget(connection, FrameKey(frame.instance_id, frame.number))
            elif frame.left_out is None:
                drops.remember(connection, FrameKey(frame.instance_id, frame.number))
            detail = f"export {self.export.id}: {'kept' if keep else 'dropped'} frame {frame_id}"
            study_uids = study_uids_of_frames(connection, [frame.id])
            audit_log.record_in(connection, self._who, Action.EXPORT, study_uids, detail)
            return _described(self._find(connection, frame_id))

    def release(self) -> None:
        with self._archive.database.write(Lock.CATALOGUE) as connection:
            # Written first, so that a cancellation comes wholly before or after the release.
            this = exports.update().filter_by(id=self._id, state=State.IN_REVIEW)
            connection.execute(this.values(released_at=Now()))
            self._row(connection)
            tally = self._tally(connection)
            changed = tally.dropped or tally.restored
            if changed:
                frames = export_frames.update().where(self._ours)
                connection.execute(frames.where(_DROPPED).values(left_out=DROPPED))
                connection.execute(frames.where(_RESTORED).values(left_out=None))
                leases.queue_again(connection, self._id)
            else:
                leases.publish(connection, self._archive.settings, self._id)
            detail = (
                f"export {self.export.id} released: "
                f"{tally.dropped} frames dropped, {tally.restored} restored"
            )
            study_uids = study_uids_of(connection, self.export.id)
            audit_log.record_in(connection, self._who, Action.EXPORT, study_uids, detail)
        if not changed:
            self._stage.drop_files()

    def _row(self, connection: sa.Connection) -> Any:
        """The export's row, if it is still in review."""
        row = connection.execute(sa.select(exports).filter_by(name=self.export.id)).one()
        export = listing.find_export(connection, self._who, self.export.id)
        if export.state is State.IN_REVIEW:
            return row
        if not (export.under_way or export.state is State.DONE):
            raise GoneError(f"The export is {export.state}. {export.remark}".strip())
        if row.released_at:
            raise StaleError("The export has already been released")
        if row.needs_review:
            raise NotReadyError("The export is still being made")
        raise StaleError("An admin's own export has no review")

    def _tally(self, connection: sa.Connection) -> Tally:
        counted = sa.select(
            sa.func.count().filter(_OFFERED),
            sa.func.count().filter(_HELD_BACK),
            sa.func.count().filter(_DROPPED),
            sa.func.count().filter(_RESTORED),
        ).where(self._ours, _REVIEWABLE)
        offered, held_back, dropped, restored = connection.execute(counted).one()
        return Tally(offered, held_back, dropped, restored)

    def _find(self, connection: sa.Connection, frame_id: str) -> Any:
        wanted = sa.select(export_frames).filter_by(pseudonym=frame_id)
        if row := connection.execute(wanted.where(self._ours, _REVIEWABLE)).first():
            return row
        raise NotFoundError("The export has no such frame to review")

    def _record_view(self, frames: Sequence[int]) -> None:
        with self._archive.database.read() as connection:
            study_uids = study_uids_of_frames(connection, frames)
        detail = f"review of export {self.export.id}"
        audit_log.record(self._archive.database, self._who, Action.VIEW, study_uids, detail)


def _described(row: Any) -> ReviewFrame:
    offered = row.left_out is None
    return ReviewFrame(row.pseudonym, row.doubt, row.left_out, keep=offered != row.overruled)
