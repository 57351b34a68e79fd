"""From a cohort to the archive's frames."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit.audit_log import Actor
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import SERVING
from haustra.db.schema import (
    features,
    instances,
    jobs,
    lesion_frames,
    lesions,
    project_frames,
    series,
    studies,
)
from haustra.errors import ForbiddenError, NotFoundError, UnavailableError
from haustra.export import allowed_headers, projects, unidentified
from haustra.export.cohort import Cohort, Order
from haustra.export.opt_outs import REFUSED_EXAMS
from haustra.export.projects import Project
from haustra.features.quality import GOOD
from haustra.scan.top_k import Candidates
from haustra.search import combined
from haustra.search.gallery import Gallery, StaleIndexError
from haustra.search.parameters import Parameters, Quality
from haustra.search.query import Query, read_queries, stored_query

FRAMES = features.join(instances).join(series).join(studies)
_PATIENT = studies.c.patient_id
WILLING = studies.c.id.not_in(REFUSED_EXAMS)


@dataclass(frozen=True)
class Count:
    frames: int
    exams: int
    patients: int
    waiting: int
    """Objects of such exams that are not indexed, and so are not among the frames."""
    unidentified: int = 0
    """Frames that fit, but have no identifiable patient and stay out because of opt-outs."""


@dataclass(frozen=True)
class Selection:
    exams: sa.ColumnElement[bool]
    """On the tables of series and studies."""
    frames: sa.ColumnElement[bool]
    """On `FRAMES`. It includes the first."""
    barred: sa.ColumnElement[bool]
    """On `FRAMES`: those that the filters would let in, if they had an identifiable patient."""

    def count(self, connection: sa.Connection) -> Count:
        distinct = sa.func.count(studies.c.id.distinct()), sa.func.count(_PATIENT.distinct())
        counted = sa.select(sa.func.count(), *distinct).select_from(FRAMES).where(self.frames)
        frames, study_count, patients = connection.execute(counted).one()
        barred = sa.select(sa.func.count()).select_from(FRAMES).where(self.barred)
        without_patient = connection.execute(barred).scalar_one()
        return Count(frames, study_count, patients, self.waiting(connection), without_patient)

    def waiting(self, connection: sa.Connection) -> int:
        due = sa.select(sa.func.count()).select_from(
            jobs.join(instances).join(series).join(studies)
        )
        return connection.execute(due.where(jobs.c.version_id == SERVING, self.exams)).scalar_one()


def count(archive: Archive, who: Actor, order: Order) -> Count:
    """What an export would start from. Cleaning may hold some of the frames back."""
    selection = select(archive, who, order)
    with archive.database.read() as connection:
        return selection.count(connection)


def select(archive: Archive, who: Actor, order: Order) -> Selection:
    cohort, trusted = order.cohort, projects.is_trusted(who)
    if not (trusted or cohort.whole_years):
        raise ForbiddenError(
            "A researcher chooses exams by whole years, as in date_from=2023: counts by day "
            "would tell each exam's true date"
        )
    if cohort.include_unidentified and not trusted:
        raise ForbiddenError("Only an admin may ask for frames of no identifiable patient")
    with archive.database.read() as connection:
        project = projects.find(connection, who, order.project)
        of_studies = sa.and_(WILLING, *_of_studies(cohort))
        if cohort.device:
            of_studies &= series.c.device.in_(_devices(connection, project, cohort.device, trusted))
        frames = sa.and_(of_studies, features.c.version_id == SERVING, *_of_frames(cohort))
        nobodys = sa.false() if cohort.include_unidentified else unidentified.barred(connection)
        of_studies, frames, barred = of_studies & ~nobodys, frames & ~nobodys, frames & nobodys
        if not cohort.similar_to:
            return Selection(of_studies, frames, barred)
        query = _example(connection, project, cohort.similar_to, trusted)
        fitting = connection.scalars(sa.select(features.c.id).select_from(FRAMES).where(frames))
        ids = np.fromiter(fitting, np.int64)
    nearest = _most_like(archive, query, ids, cohort.similar_count)
    return Selection(of_studies, frames & features.c.id.in_(nearest), barred)


def _of_studies(cohort: Cohort) -> list[sa.ColumnElement[bool]]:
    wanted = []
    if first := cohort.date_from:
        wanted.append(studies.c.date >= first.isoformat().replace("-", ""))
    if last := cohort.date_to:
        wanted += [studies.c.date <= last.isoformat().replace("-", ""), studies.c.date != ""]
    if cohort.procedure:
        wanted.append(series.c.procedure == cohort.procedure.value)
    return wanted


def _of_frames(cohort: Cohort) -> list[sa.ColumnElement[bool]]:
    wanted = []
    if cohort.quality is Quality.GOOD:
        wanted.append(features.c.quality >= GOOD)
    if cohort.light:
        wanted.append(features.c.light == cohort.light.value)
    if cohort.lesion_terms or cohort.lesion is not None:
        marks = sa.select(lesion_frames.c.id).join(lesions)
        marks = marks.where(
            lesion_frames.c.instance_id == features.c.instance_id,
            lesion_frames.c.number == features.c.number,
            *(lesions.c[name] == term for name, term in cohort.lesion_terms.items()),
        )
        wanted.append(~marks.exists() if cohort.lesion is False else marks.exists())
    return wanted


def _devices(connection: sa.Connection, project: Project, asked: str, trusted: bool) -> list[str]:
    """A researcher cannot ask by the header's own text, which would let them test guesses at it."""

    def names(text: str) -> set[str]:
        known = allowed_headers.device(text)
        told = {str(known), known.manufacturer, project.pseudonyms.name("device", text)}
        return {name.casefold() for name in told | ({text} if trusted else set())}

    stored = connection.scalars(sa.select(series.c.device).distinct())
    return [text for text in stored if asked.casefold() in names(text)]


def _example(connection: sa.Connection, project: Project, frame: str, trusted: bool) -> Query:
    exported = sa.select(*project_frames.c["instance_id", "number"])
    exported = exported.filter_by(project_id=project.id or 0, pseudonym=frame.upper())
    this = sa.tuple_(features.c.instance_id, features.c.number).in_(exported)
    if found := read_queries(connection, this & WILLING):
        return found[0]
    if not trusted:
        raise NotFoundError("similar_to: the project has no such frame")
    uid, _, number = frame.partition("/")
    if len(number) > 9 or not (number or "1").isdecimal():
        raise NotFoundError("similar_to: a frame's number follows the slash")
    return stored_query(connection, FrameRef(uid, int(number or 1)))


def _most_like(archive: Archive, query: Query, among: np.ndarray, k: int) -> list[int]:
    """Filters and opt-outs apply before the cut, so that a short count gives no one away."""
    columns = archive.index.columns(query.version_id)
    gallery = Gallery(
        columns, Candidates(np.isin(columns["feature"], among)), archive.feature_cache.read
    )
    try:
        hits = combined.rank(query, gallery, Parameters.model_construct(k=k))
    except StaleIndexError:
        raise UnavailableError("The archive changed during the search; try again") from None
    return [int(columns["feature"][hit.row]) for hit in hits]
