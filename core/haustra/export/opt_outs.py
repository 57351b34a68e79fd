"""Patients who refuse the use of their data for research.

Leaving out a namesake costs little, and missing a refusal much. So IDs are compared without
case, punctuation or leading zeros, and a missing issuer on either side fits every issuer.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from haustra import audit
from haustra.audit import Action, Actor
from haustra.database import Database, Lock, Now
from haustra.errors import InvalidInputError, NotFoundError
from haustra.export.states import State, end
from haustra.patients import is_placeholder
from haustra.schema import (
    export_exams,
    export_patients,
    exports,
    former_ids,
    opt_outs,
    patients,
    studies,
)
from haustra.threads import batches

MAX_LENGTH = 256

_AT_ONCE = 5000
_OPTED_OUT_SINCE = "It holds a patient who has since opted out. Start it again"


@dataclass(frozen=True)
class PatientId:
    identifier: str
    issuer: str = ""

    def __post_init__(self) -> None:
        if not any(map(str.isalnum, self.identifier)):
            raise InvalidInputError("A patient ID needs a letter or a digit")
        text = self.identifier + self.issuer
        if len(text) > MAX_LENGTH or not text.isprintable():
            raise InvalidInputError(
                f"A patient ID and its issuer are up to {MAX_LENGTH} printable characters"
            )


@dataclass(frozen=True)
class OptOut:
    id: int
    patient_id: str
    issuer: str
    recorded_by: str
    recorded_at: datetime
    in_archive: bool
    """Whether it fits a patient. If not, they have not arrived, or the ID or issuer is mistyped."""
    exports: list[str]
    """The finished exports that held a patient with this ID, oldest first."""


@dataclass(frozen=True)
class Recorded:
    added: int
    unmatched: int
    """How many of those fit no patient in the archive."""
    already_known: int
    exports_withdrawn: int
    past_exports: list[str]
    """The finished exports that held any of these patients, oldest first."""


def folded(identifier: Any) -> sa.ColumnElement[str]:
    """The form in which IDs are compared. It is SQL, so that both sides of a join agree."""
    text = sa.func.lower(identifier)
    for mark in " -_./":
        text = sa.func.replace(text, mark, "")
    return sa.func.ltrim(text, "0")


_NAMES = sa.union_all(
    sa.select(patients.c.id.label("patient_id"), patients.c.identifier, patients.c.issuer),
    sa.select(*former_ids.c["patient_id", "identifier", "issuer"]),
).subquery("names")
_FITS = (opt_outs.c.folded == folded(_NAMES.c.identifier)) & sa.or_(
    opt_outs.c.issuer == "",
    _NAMES.c.issuer == "",
    folded(opt_outs.c.issuer) == folded(_NAMES.c.issuer),
)
OPTED_OUT = sa.select(_NAMES.c.patient_id).join(opt_outs, _FITS).correlate(None)
"""The ids of the archive's patients who have opted out."""
_THEIRS, _PART = studies.alias("theirs"), studies.alias("part")
REFUSED_EXAMS = (
    sa.select(_PART.c.id)
    .join(_THEIRS, (_THEIRS.c.uid == _PART.c.uid) & (_THEIRS.c.date == _PART.c.date))
    .where(_THEIRS.c.patient_id.in_(OPTED_OUT))
)
"""Their exams' ids, with any part of one that was taken before the tower had the right ID."""
_IN_ARCHIVE = opt_outs.c.id.in_(sa.select(opt_outs.c.id).join(_NAMES, _FITS).correlate(None))


def add(database: Database, who: Actor, given: Sequence[PatientId]) -> Recorded:
    """Record opt-outs, and withdraw the exports that hold those patients. Then call `sweep`."""
    with database.write(Lock.CATALOGUE) as connection:
        before = set(connection.scalars(OPTED_OUT))
        pairs = {(one.identifier, one.issuer) for one in given}
        newest = connection.scalar(sa.select(sa.func.max(opt_outs.c.id))) or 0
        added = _insert(connection, who.name, pairs)
        spread(connection)
        theirs = sa.select(studies.c.patient_id, studies.c.uid)
        theirs = theirs.where(studies.c.patient_id.in_(OPTED_OUT))
        exams = [uid for patient, uid in connection.execute(theirs) if patient not in before]
        audit.record_in(connection, who, Action.OPT_OUT, exams, f"{added} added")
        new = sa.select(opt_outs.c.folded).where(opt_outs.c.id > newest)
        unmatched = len(connection.scalars(new.where(~_IN_ARCHIVE)).all())
        past = _holding(connection, connection.scalars(new))
        return Recorded(added, unmatched, len(pairs) - added, _withdraw_exports(connection), past)


def remove(database: Database, who: Actor, opt_out_id: int) -> None:
    """Take an opt-out back, with any that name the same patient by another ID."""
    with database.write(Lock.CATALOGUE) as connection:
        theirs = OPTED_OUT.where(opt_outs.c.id == opt_out_id)
        exams = connection.scalars(sa.select(studies.c.uid).where(studies.c.patient_id.in_(theirs)))
        audit.record_in(connection, who, Action.OPT_OUT, exams, "1 taken back")
        alike = sa.select(opt_outs.c.id).join(_NAMES, _FITS).where(_NAMES.c.patient_id.in_(theirs))
        ids = [opt_out_id, *connection.scalars(alike)]
        if not connection.execute(opt_outs.delete().where(opt_outs.c.id.in_(ids))).rowcount:
            raise NotFoundError("There is no such opt-out")


def find(
    connection: sa.Connection, identifier: str = "", *, limit: int, offset: int = 0
) -> list[OptOut]:
    """Newest first: all, or those that fit an ID."""
    wanted = sa.select(opt_outs, _IN_ARCHIVE.label("in_archive"))
    wanted = wanted.order_by(opt_outs.c.id.desc()).limit(limit).offset(offset)
    if identifier:
        wanted = wanted.where(opt_outs.c.folded == folded(identifier))
    return [
        OptOut(
            row.id,
            row.identifier,
            row.issuer,
            row.actor,
            datetime.fromtimestamp(row.at, UTC),
            row.in_archive,
            _holding(connection, [row.folded]),
        )
        for row in connection.execute(wanted).all()
    ]


def exports_that_held(connection: sa.Connection, identifier: str) -> list[str]:
    """The finished exports that held a patient, under this ID or another of theirs."""
    named = sa.select(_NAMES.c.patient_id).where(folded(_NAMES.c.identifier) == folded(identifier))
    others = sa.select(folded(_NAMES.c.identifier))
    others = others.where(_NAMES.c.patient_id.in_(named.correlate(None)))
    return _holding(connection, connection.scalars(others.union(sa.select(folded(identifier)))))


def note_patients(connection: sa.Connection, export_id: int, patient_ids: sa.Select[int]) -> None:
    """Keep whom an export holds, in a form that names no one once they are deleted."""
    names = sa.select(folded(_NAMES.c.identifier)).where(_NAMES.c.patient_id.in_(patient_ids))
    if digests := audit.patient_digests(connection, connection.scalars(names.distinct()).all()):
        rows = [{"export_id": export_id, "digest": digest} for digest in digests]
        connection.execute(export_patients.insert(), rows)


def before_renaming(connection: sa.Connection, patient_id: int, heir_id: int | None = None) -> None:
    """Let opt-outs follow a patient who is about to get another ID, or be merged into `heir_id`.

    Call it with the catalogue lock, while the patient's row is still as it was.
    """
    heir = heir_id or patient_id
    old = sa.select(*patients.c["identifier", "issuer"]).where(patients.c.id == patient_id)
    identifier, issuer = connection.execute(old).one()
    refused = connection.scalar(OPTED_OUT.where(_NAMES.c.patient_id == patient_id))
    connection.execute(former_ids.update().filter_by(patient_id=patient_id).values(patient_id=heir))
    if refused or not is_placeholder(identifier):
        row = {"patient_id": heir, "identifier": identifier, "issuer": issuer}
        connection.execute(former_ids.insert(), row)
    spread(connection)
    _withdraw_exports(connection)


def spread(connection: sa.Connection) -> None:
    """Record an opt-out under each ID of its patient, so that it outlives the patient's row."""
    uncovered = sa.select(_NAMES.c.identifier, _NAMES.c.issuer).where(
        _NAMES.c.patient_id.in_(OPTED_OUT), ~sa.exists().where(_FITS).correlate(_NAMES)
    )
    pairs = {(identifier, issuer) for identifier, issuer in connection.execute(uncovered)}
    _insert(connection, "(same patient)", {pair for pair in pairs if not is_placeholder(pair[0])})


def _insert(connection: sa.Connection, actor: str, pairs: set[tuple[str, str]]) -> int:
    if not pairs:
        return 0
    known = connection.execute(sa.select(*opt_outs.c["identifier", "issuer"]))
    new = sorted(pairs.difference(map(tuple, known)))
    if new:
        insert = opt_outs.insert().values(
            at=Now(), folded=folded(sa.bindparam("raw", type_=sa.Text))
        )
        rows = [{"identifier": i, "raw": i, "issuer": issuer, "actor": actor} for i, issuer in new]
        connection.execute(insert, rows)
    return len(new)


def _withdraw_exports(connection: sa.Connection) -> int:
    holding = sa.select(export_exams.c.export_id).where(export_exams.c.study_id.in_(REFUSED_EXAMS))
    return end(connection, exports.c.id.in_(holding), State.WITHDRAWN, _OPTED_OUT_SINCE)


def _holding(connection: sa.Connection, folded_ids: Iterable[str]) -> list[str]:
    digests = audit.patient_digests(connection, list(folded_ids))
    held = sa.select(*exports.c["id", "name"]).join(export_patients).distinct()
    found: dict[int, str] = {}
    for some in batches(digests, _AT_ONCE):
        found.update(connection.execute(held.where(export_patients.c.digest.in_(some))).all())
    return [name for _, name in sorted(found.items())]
