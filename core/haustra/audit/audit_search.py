"""Reading the audit trail."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from datetime import UTC, date, datetime, time
from typing import Annotated

import sqlalchemy as sa
from pydantic import BaseModel, Field, StringConstraints

from haustra.audit import audit_log, patient_studies
from haustra.audit.audit_log import Action, Actor, ActorKind
from haustra.audit.patient_studies import TrailPatient
from haustra.catalog import patient_ids
from haustra.db.engine import Database
from haustra.db.schema import audit_events, audit_exams
from haustra.errors import InvalidInputError, NotFoundError

_BATCH = 200
_MOST_KEYS_NAMED = 10
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')
Text = Annotated[str, StringConstraints(strip_whitespace=True)]
Day = Annotated[date, Field(ge=date(1971, 1, 1), le=date(9000, 1, 1))]


class Filter(BaseModel):
    actor: Text = Field("", description="The name of a user, token or peer, in any case.")
    action: Action | None = None
    since: Day | None = Field(None, description="The first day, in the server's time zone.")
    until: Day | None = Field(None, description="The last day.")
    patient: Text = Field(
        "",
        max_length=patient_ids.MAX_LENGTH,
        description="A patient ID, of any issuer. It may be a former one, or have been deleted.",
    )
    patient_key: int | None = Field(
        None, gt=-(1 << 63), lt=1 << 63, description="Which patient, where the ID fits several."
    )
    study: Text = Field("", description="A Study Instance UID.")


class SeveralPatientsError(InvalidInputError):
    """The filter's ID fits several people, whose events must not be mixed."""

    def __init__(self, patients: list[TrailPatient]) -> None:
        keys = [f"{one.key}" if one.on_file else f"{one.key} (deleted)" for one in patients]
        super().__init__(
            f"{len(keys)} patients have or had this ID. Choose one by their patient key: "
            f"{', '.join(keys[:_MOST_KEYS_NAMED])}"
        )
        self.patients = patients


@dataclass(frozen=True)
class Event:
    id: int
    at: datetime
    kind: ActorKind
    actor: str
    role: str
    address: str
    action: Action
    detail: str
    exam_count: int
    study_instance_uids: list[str]
    """The exam that was asked about, if any, comes first. With a filter on the patient or the
    study, only those that match it."""


def read(
    database: Database,
    who: Actor,
    wanted: Filter,
    limit: int,
    offset: int = 0,
    *,
    before: int | None = None,
    most_exams: int | None = 100,
) -> list[Event]:
    """Events, newest first, each with up to `most_exams` of its studies. This too is recorded."""
    study_uids = _studies(database, who, wanted)
    page = sa.select(audit_events).where(*_conditions(wanted))
    named = sa.select(audit_exams)
    if study_uids is not None:
        named = named.where(audit_exams.c.study_uid.in_(study_uids))
        page = page.where(audit_events.c.id.in_(named.with_only_columns(audit_exams.c.event_id)))
    if before:
        page = page.where(audit_events.c.id < before)
    page = page.order_by(audit_events.c.id.desc()).limit(limit).offset(offset)
    with database.read() as connection:
        events = []
        for row in connection.execute(page).all():
            uids = [row.study_uid] if row.exam_count else []
            if row.exam_count > 1:
                own = named.with_only_columns(audit_exams.c.study_uid).filter_by(event_id=row.id)
                own = own.order_by(audit_exams.c.study_uid != row.study_uid, "study_uid")
                uids = list(connection.scalars(own.limit(most_exams)))
            event = Event(
                id=row.id,
                at=datetime.fromtimestamp(row.at, UTC),
                kind=ActorKind(row.kind),
                actor=row.actor,
                role=row.role,
                address=row.address,
                action=Action(row.action),
                detail=row.detail,
                exam_count=row.exam_count,
                study_instance_uids=uids,
            )
            events.append(event)
        return events


def as_csv(database: Database, who: Actor, wanted: Filter) -> Iterator[bytes]:
    """Every matching event, with a row for each of its studies, in pieces."""
    _studies(database, who, wanted)  # A filter that names no one patient fails before any piece.
    return _csv_pieces(database, who, wanted)


def _csv_pieces(database: Database, who: Actor, wanted: Filter) -> Iterator[bytes]:
    names = [field.name for field in fields(Event)]
    # The mark tells a spreadsheet that the text is UTF-8.
    yield (",".join([*names[:-1], "study_instance_uid"]) + "\r\n").encode("utf-8-sig")
    before = None
    while events := read(database, who, wanted, _BATCH, before=before, most_exams=None):
        for event in events:
            id_, at, *cells, uids = astuple(event)
            start = [id_, at.isoformat(timespec="milliseconds"), *map(_inert, cells)]
            piece = io.StringIO()
            csv.writer(piece).writerows([*start, _inert(uid)] for uid in uids or [""])
            yield piece.getvalue().encode()
        before = events[-1].id


def _inert(cell: object) -> str:
    """A spreadsheet would run what begins like a formula, and may split cells at semicolons."""
    return _FORMULA.sub("'", str(cell))


def _conditions(wanted: Filter) -> Iterator[sa.ColumnElement[bool]]:
    if wanted.actor:
        yield sa.func.lower(audit_events.c.actor).in_(
            [sa.func.lower(wanted.actor), wanted.actor.casefold()]
        )
    if wanted.action:
        yield audit_events.c.action == wanted.action.value
    if wanted.since:
        yield audit_events.c.at >= datetime.combine(wanted.since, time.min).timestamp()
    if wanted.until:
        yield audit_events.c.at <= datetime.combine(wanted.until, time.max).timestamp()


def _studies(database: Database, who: Actor, wanted: Filter) -> set[str] | None:
    """The studies that the filter asks about, if any. Asking is recorded, even in vain."""
    if not wanted.patient and wanted.patient_key is None:
        audit_log.record(database, who, Action.READ_AUDIT, [wanted.study] if wanted.study else [])
        return {wanted.study} if wanted.study else None
    with database.read() as connection:
        found = patient_studies.find(connection, wanted.patient, wanted.patient_key)
    study_uids = {uid for one in found for uid in one.exams}
    audit_log.record(database, who, Action.READ_AUDIT, sorted(study_uids))
    if not found:
        what = "ID" if wanted.patient_key is None else "key"
        raise NotFoundError(f"No patient has this {what}, and none had it. Check how it is written")
    if len(found) > 1:
        raise SeveralPatientsError(found)
    return study_uids & {wanted.study} if wanted.study else study_uids
