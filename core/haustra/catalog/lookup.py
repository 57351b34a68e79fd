"""Looking up studies, instances and frames."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

import sqlalchemy as sa

from haustra.catalog import patient_ids
from haustra.catalog.headers import FrameRef
from haustra.catalog.patient_identity import fold_name
from haustra.db.engine import Selection
from haustra.db.schema import features, instances, jobs, patients, series, studies, versions
from haustra.errors import NotFoundError
from haustra.spreadsheets.dates import is_date

_MOST_SPELLINGS = 8


class Indexing(StrEnum):
    PENDING = "pending"
    INDEXED = "indexed"
    FAILED = "failed"
    STORED = "stored"
    """Kept, but not an endoscope's image."""


class FrameKey(NamedTuple):
    """A frame by its row. Unlike a UID, which the sender chose, it can hold no patient's ID."""

    instance_id: int
    number: int = 1


@dataclass(frozen=True)
class ExamEntry:
    id: int
    study_instance_uid: str
    study_date: str
    study_time: str
    accession_number: str
    description: str
    patient_key: int
    """Equal for the exams of one patient, which IDs alone are not."""
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str
    sex: str
    held: bool
    """The patient's ID was already known with another birth date."""
    instances: int
    indexed: int
    pending: int
    failed: int


@dataclass(frozen=True)
class InstanceEntry:
    id: int
    exam_id: int
    sop_instance_uid: str
    sha256: str
    sop_class_uid: str
    transfer_syntax_uid: str
    series_instance_uid: str
    study_instance_uid: str
    instance_number: int | None
    frame_count: int
    width: int | None
    height: int | None
    conflict: bool
    """An earlier instance has the same UID and other content."""
    state: Indexing
    error: str | None

    def frame(self, number: int = 1) -> FrameRef:
        return FrameRef(self.sop_instance_uid, number, self.sha256 if self.conflict else None)


SERVING = (
    sa.select(versions.c.id).where(versions.c.state == "serving").correlate(None).scalar_subquery()
)
"""The id of the version that serves searches."""

OPEN_CONFLICT = instances.c.conflict & ~instances.c.conflict_accepted
"""Whether an instance repeats an earlier one's UID, and no one has looked at the two."""

_JOB = (jobs.c.instance_id == instances.c.id) & (jobs.c.version_id == SERVING)
_STATE = sa.case(
    (~instances.c.indexable, Indexing.STORED.value),
    (jobs.c.error.is_not(None), Indexing.FAILED.value),
    (jobs.c.id.is_not(None), Indexing.PENDING.value),
    else_=Indexing.INDEXED.value,
)


def _is(state: Indexing) -> sa.ColumnElement[bool]:
    return _STATE.in_([state.value])


_INDEXING = sa.Enum(Indexing, values_callable=list, native_enum=False)
_INSTANCES: Selection = (
    sa.select(
        instances.c.id,
        studies.c.id.label("exam_id"),
        instances.c.uid.label("sop_instance_uid"),
        instances.c.sop_class.label("sop_class_uid"),
        instances.c.transfer_syntax.label("transfer_syntax_uid"),
        series.c.uid.label("series_instance_uid"),
        studies.c.uid.label("study_instance_uid"),
        instances.c.number.label("instance_number"),
        *instances.c["sha256", "frame_count", "width", "height", "conflict"],
        sa.type_coerce(_STATE, _INDEXING).label("state"),
        jobs.c.error,
    )
    .select_from(instances.join(series).join(studies))
    .outerjoin(jobs, _JOB)
)
_COUNT = sa.func.count(instances.c.id)
_STUDIES: Selection = (
    sa.select(
        studies.c.id,
        studies.c.uid.label("study_instance_uid"),
        studies.c.date.label("study_date"),
        studies.c.time.label("study_time"),
        studies.c.accession.label("accession_number"),
        studies.c.description,
        studies.c.patient_id.label("patient_key"),
        patients.c.identifier.label("patient_id"),
        patients.c.name.label("patient_name"),
        *patients.c["issuer", "birth_date", "sex", "held"],
        _COUNT.label("instances"),
        _COUNT.filter(_is(Indexing.INDEXED)).label("indexed"),
        _COUNT.filter(_is(Indexing.PENDING)).label("pending"),
        _COUNT.filter(_is(Indexing.FAILED)).label("failed"),
    )
    .select_from(studies.join(patients).outerjoin(series).outerjoin(instances))
    .outerjoin(jobs, _JOB)
    .group_by(studies.c.id, patients.c.id)
)


def list_studies(
    connection: sa.Connection,
    *conditions: sa.ColumnElement[bool],
    text: str = "",
    days: Collection[str] = (),
    limit: int,
    offset: int = 0,
) -> list[ExamEntry]:
    """Newest first.

    `text` is words of a name, a typed ID, the start of an ID or accession number, or a study UID.
    One of `days`, each YYYYMMDD, must be the study's date or the patient's birth date. `conditions`
    are on the tables of studies and patients.
    """
    newest = studies.c.date.desc(), studies.c.time.desc(), studies.c.id.desc()
    page = sa.select(studies.c.id).join(patients).where(*conditions)
    page = page.order_by(*newest).limit(limit).offset(offset)
    if text := text.strip():
        page = page.where(_named_by(text))
    if days:
        page = page.where(
            _either(_whose(patients.c.birth_date.in_(days)), studies.c.date.in_(days))
        )
    # The page is cut first, so that only its own studies are counted.
    wanted = _STUDIES.where(studies.c.id.in_(page.correlate(None))).order_by(*newest)
    return [ExamEntry(**row._asdict()) for row in connection.execute(wanted)]


def _named_by(text: str) -> sa.ColumnElement[bool]:
    words = fold_name(text).replace(",", " ").replace("^", " ").split() or [text]
    named = (patients.c.folded_name.contains(word, autoescape=True) for word in words)
    return _either(
        studies.c.patient_id.in_(_patients_with_id(text[: patient_ids.MAX_LENGTH])),
        _whose(sa.and_(*named)),
        _whose(_begins(patients.c.identifier, text)),
        _begins(studies.c.accession, text),
        studies.c.uid == text,
    )


def _patients_with_id(typed: str) -> sa.Select[int]:
    known = patient_ids.KNOWN_IDS
    keys = sa.select(known.c.patient_id).where(patient_ids.fits(typed))
    # Without its marks, the date 3/4/2024 would be the ID 342024.
    return keys.where(known.c.identifier == typed) if is_date(typed) else keys


def _either(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """As OR, but each condition on studies is looked up by an index of its own."""
    found = (sa.select(studies.c.id).where(each).correlate(None) for each in conditions)
    return studies.c.id.in_(sa.union_all(*found))


def _whose(patient: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return studies.c.patient_id.in_(sa.select(patients.c.id).where(patient).correlate(None))


def _begins(column: sa.Column[str], text: str) -> sa.ColumnElement[bool]:
    """In any letter case. An index narrows it down, by each spelling of the first few letters."""
    heads = [""]
    for letter in takewhile(str.isascii, re.split(r"[%_\\]", text)[0]):
        cases = sorted({letter.lower(), letter.upper()})
        if len(heads) * len(cases) > _MOST_SPELLINGS:
            break
        heads = [head + case for head in heads for case in cases]
    narrowed = sa.or_(*(column.like(f"{head}%") for head in heads))
    return narrowed & column.istartswith(text, autoescape=True)


def find_study(connection: sa.Connection, study_id: int) -> ExamEntry:
    if row := connection.execute(_STUDIES.where(studies.c.id == study_id)).first():
        return ExamEntry(**row._asdict())
    raise NotFoundError("There is no such exam")


def list_instances(
    connection: sa.Connection,
    *conditions: sa.ColumnElement[bool],
    study_id: int | None = None,
    study_uid: str | None = None,
    state: Indexing | None = None,
    conflict: bool | None = None,
    limit: int,
    offset: int = 0,
) -> list[InstanceEntry]:
    """A study's instances in the order of their numbers; any others in the order received."""
    wanted = _INSTANCES.where(*conditions)
    if study_id is not None or study_uid is not None:
        study = studies.c.uid == study_uid if study_id is None else studies.c.id == study_id
        wanted = wanted.where(study).order_by(series.c.id, instances.c.number.nulls_last())
    if state:
        wanted = wanted.where(_is(state))
    if conflict is not None:
        wanted = wanted.where(instances.c.conflict == conflict)
    wanted = wanted.order_by(instances.c.id).limit(limit).offset(offset)
    return [InstanceEntry(**row._asdict()) for row in connection.execute(wanted)]


def find_instance(connection: sa.Connection, uid: str, sha256: str | None = None) -> InstanceEntry:
    wanted = _INSTANCES.where(instances.c.uid == uid).order_by(instances.c.id).limit(1)
    if sha256:
        wanted = wanted.where(instances.c.sha256 == sha256.lower())
    if row := connection.execute(wanted).first():
        return InstanceEntry(**row._asdict())
    raise NotFoundError("There is no such instance")


def find_frame(connection: sa.Connection, frame: FrameRef | FrameKey) -> InstanceEntry:
    """The instance that holds a frame."""
    if isinstance(frame, FrameRef):
        instance = find_instance(connection, frame.uid, frame.sha256)
    elif row := connection.execute(_INSTANCES.where(instances.c.id == frame.instance_id)).first():
        instance = InstanceEntry(**row._asdict())
    else:
        raise NotFoundError("There is no such instance")
    if not 1 <= frame.number <= instance.frame_count:
        raise NotFoundError(
            f"There is no frame {frame.number}: the instance has {instance.frame_count}"
        )
    return instance


def instances_of_features(
    connection: sa.Connection, feature_ids: list[int]
) -> dict[int, tuple[InstanceEntry, int, str]]:
    """For each feature that still exists: its instance, its frame number and its study's date."""
    wanted = (
        _INSTANCES.add_columns(features.c.number, studies.c.date, features.c.id.label("feature"))
        .join(features, features.c.instance_id == instances.c.id)
        .where(features.c.id.in_(feature_ids))
    )
    found = {}
    for row in connection.execute(wanted):
        fields = row._asdict()
        feature_id, number, date = fields.pop("feature"), fields.pop("number"), fields.pop("date")
        found[feature_id] = InstanceEntry(**fields), number, date
    return found
