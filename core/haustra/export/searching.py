"""De-identified search: among an export's cleaned frames, answered in its pseudonyms.

The archive's own features are not used, as they were computed before any writing was blanked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import sqlalchemy as sa
from pydantic import Field

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog.study_datetime import UNDATED
from haustra.db.schema import export_exams, export_frames, exports
from haustra.errors import GoneError, NotFoundError
from haustra.export import entries, projects
from haustra.export.entries import Entry
from haustra.export.gallery import Frames
from haustra.export.listing import open_finished
from haustra.export.snapshot import study_uids_of_frames
from haustra.export.splits import STUDY_OF_FRAME
from haustra.export.staging import still_there
from haustra.jobs import feature_versions
from haustra.search import query_images, scope
from haustra.search.engine import RANKINGS
from haustra.search.parameters import BasicParameters, Parameters, Scope
from haustra.search.query import Origin, Query
from haustra.search.results import Grade

_DAY = 1_000_000
"""A moment is YYYYMMDDHHMMSS."""


class Asked(BasicParameters):
    scope: Scope = Field(Scope.ALL, description="Which of the export's exams are searched.")


@dataclass(frozen=True)
class Finding:
    segment: str | None
    paris: str | None
    histology: str | None
    size_mm: float | None


@dataclass(frozen=True)
class Shown:
    frame_id: str
    patient_id: str
    exam_id: str
    split: str
    date: date | None
    """Shifted."""
    lesions: list[Finding]
    score: float | None = None
    """In a search: from 0 to 1, for ranking within one mode. It is not a probability."""
    grade: Grade | None = None
    verified: bool | None = None


class Finished:
    """An export that is on the server, as one caller may see it."""

    def __init__(self, archive: Archive, who: Actor, name: str) -> None:
        self._archive, self._who = archive, who
        self.export, self._stage = open_finished(archive, who, name)
        with archive.database.read() as connection:
            self._row = connection.execute(sa.select(exports).filter_by(name=name)).one()
            self._names = projects.by_id(connection, self._row.project_id).pseudonyms

    def page(self, limit: int, offset: int = 0) -> list[Shown]:
        """In the manifest's order."""
        every = Frames(self._stage).columns["feature"]
        frames = every[every > 0][offset : offset + limit].tolist()
        self._record(Action.VIEW, frames)
        return self._shown(frames)

    def frame(self, frame_id: str) -> Shown:
        return self._shown([self._find(frame_id)])[0]

    def preview(self, frame_id: str) -> bytes:
        """The cleaned picture as a small JPEG."""
        frame = self._find(frame_id)
        self._record(Action.VIEW, [frame])
        with still_there():
            return bytes(self._stage.values(frame)["preview"])

    def search(self, subject: str | U8, asked: Asked) -> list[Shown]:
        """The frames most like one of the export's, or an (H, W, 3) RGB picture, best first."""
        parameters, frames = Parameters(**vars(asked)), Frames(self._stage)
        with still_there():
            if isinstance(subject, str):
                asked_with = [self._find(subject)]
                query = self._stored(frames, asked_with[0])
            else:
                scope.check_upload_scope(parameters)
                asked_with = []
                query = self._measured(subject)
            gallery = frames.gallery(scope.candidates(frames.columns, parameters, query.origin))
            hits = RANKINGS[parameters.mode](query, gallery, parameters)
        results = [int(gallery.columns["feature"][hit.row]) for hit in hits]
        found = self._shown(results)
        self._record(Action.SEARCH, asked_with + results)
        return [
            replace(
                shown,
                score=hit.score,
                grade=hit.details.get("grade"),
                verified=hit.details.get("verified"),
            )
            for shown, hit in zip(found, hits, strict=True)
        ]

    def _record(self, action: Action, frames: Sequence[int]) -> None:
        with self._archive.database.read() as connection:
            study_uids = study_uids_of_frames(connection, frames)
        detail = f"de-identified, in export {self.export.id}"
        audit_log.record(self._archive.database, self._who, action, study_uids, detail)

    def _stored(self, frames: Frames, frame: int) -> Query:
        columns = frames.columns
        [row] = np.flatnonzero(columns["feature"] == frame)
        study, patient, moment = (
            int(columns[name][row]) for name in ("study", "patient", "moment")
        )
        began = 0 if moment == UNDATED else moment // _DAY * _DAY
        return Query(0, frames.features(frame), Origin(frame, study, patient, began))

    def _measured(self, rgb: U8) -> Query:
        with self._archive.database.read() as connection:
            serving = feature_versions.serving(connection)
        if serving.fingerprint not in (None, self._row.model):
            raise GoneError("The model has changed since this export. Search in a new one")
        return Query(serving.id, query_images.measure(self._archive, serving.id, rgb), None)

    def _find(self, frame_id: str) -> int:
        kept = sa.select(export_frames.c.id).filter_by(export_id=self._row.id, left_out=None)
        with self._archive.database.read() as connection:
            if found := connection.scalar(kept.filter_by(pseudonym=frame_id)):
                return int(found)
        raise NotFoundError("The export has no such frame")

    def _shown(self, frames: Sequence[int]) -> list[Shown]:
        study_rows = sa.select(export_exams.c.id).join(export_frames, STUDY_OF_FRAME).distinct()
        with self._archive.database.read() as connection:
            known = {
                entry.row: entry
                for study in connection.scalars(
                    study_rows.where(export_frames.c.id.in_(frames))
                ).all()
                for entry in entries.of_study(connection, study, self._names)
            }
        with still_there():
            return [_shown(known[frame]) for frame in frames]


def _shown(entry: Entry) -> Shown:
    facts = entry.facts
    lesions = [Finding(m.segment, m.paris, m.histology, m.size_mm) for m in entry.marks]
    return Shown(facts.frame_id, facts.patient_id, facts.exam_id, facts.split, facts.date, lesions)
