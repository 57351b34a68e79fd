"""Patients who refuse the use of their data for research.

Leaving out a namesake costs little, and missing a refusal much. So an opt-out holds for every
patient whom its ID fits, and a missing issuer on either side fits every issuer.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import sqlalchemy as sa

from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.batching import batches
from haustra.catalog import patient_ids
from haustra.catalog.patient_identity import fold_id, is_placeholder
from haustra.catalog.patient_ids import KNOWN_IDS, MAX_LENGTH
from haustra.db.engine import Database, Lock, Now
from haustra.db.schema import export_exams, export_patients, exports, opt_outs, patients, studies
from haustra.errors import InvalidInputError, NotFoundError
from haustra.export import unidentified
from haustra.export.opt_out_ids import NOT_ONE_ID, doubtful
from haustra.export.states import State, end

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

    @classmethod
    def typed(cls, identifier: str, issuer: str = "") -> Self:
        """Without the marks that stand around an ID in a list, as in `#30077;`."""
        return cls(identifier.strip().strip("#,;|'\" "), issuer.strip())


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
    """How many of the given IDs, new or known, fit no patient in the archive."""
    already_known: int
    exports_withdrawn: int
    past_exports: list[str]
    """The finished exports that held any of these patients, oldest first."""


_FITS = (opt_outs.c.folded == KNOWN_IDS.c.folded_identifier) & sa.or_(
    opt_outs.c.folded_issuer == "",
    KNOWN_IDS.c.folded_issuer == "",
    opt_outs.c.folded_issuer == KNOWN_IDS.c.folded_issuer,
)
OPTED_OUT = sa.select(KNOWN_IDS.c.patient_id).join(opt_outs, _FITS).correlate(None)
"""The ids of the archive's patients who have opted out."""
_THEIRS, _PART = studies.alias("theirs"), studies.alias("part")
REFUSED_EXAMS = (
    sa.select(_PART.c.id)
    .join(_THEIRS, (_THEIRS.c.uid == _PART.c.uid) & (_THEIRS.c.date == _PART.c.date))
    .where(_THEIRS.c.patient_id.in_(OPTED_OUT))
)
"""Their studies' ids, with any part of one that was taken before the tower had the right ID."""
HOLDS_REFUSED = exports.c.id.in_(
    sa.select(export_exams.c.export_id).where(export_exams.c.study_id.in_(REFUSED_EXAMS))
)
_IN_ARCHIVE = opt_outs.c.id.in_(sa.select(opt_outs.c.id).join(KNOWN_IDS, _FITS).correlate(None))


def add(database: Database, who: Actor, given: Sequence[PatientId]) -> Recorded:
    """Record opt-outs, and withdraw the exports that hold those patients. Then call `sweep`."""
    with database.write(Lock.CATALOGUE) as connection:
        if doubtful(connection, {one.identifier for one in given}):
            raise InvalidInputError(f"Nothing was recorded: what was given {NOT_ONE_ID}")
        before = set(connection.scalars(OPTED_OUT))
        pairs = {(one.identifier, one.issuer) for one in given}
        added = _insert(connection, who.name, pairs)
        spread(connection)
        theirs = sa.select(studies.c.patient_id, studies.c.uid)
        theirs = theirs.where(studies.c.patient_id.in_(OPTED_OUT))
        study_uids = [uid for patient, uid in connection.execute(theirs) if patient not in before]
        audit_log.record_in(connection, who, Action.OPT_OUT, study_uids, f"{added} added")
        absent = sa.select(*opt_outs.c["identifier", "issuer"]).where(~_IN_ARCHIVE)
        unmatched = len(pairs.intersection(map(tuple, connection.execute(absent))))
        past = exports_that_held(connection, *(identifier for identifier, _ in pairs))
        withdrawn = withdraw_exports(connection) + unidentified.withdraw(connection)
        return Recorded(added, unmatched, len(pairs) - added, withdrawn, past)


def remove(database: Database, who: Actor, opt_out_id: int) -> bool:
    """Take an opt-out back. False if another one still fits its patient.

    If it fits just one patient, those under their other IDs go too, unless they fit someone else.
    """
    with database.write(Lock.CATALOGUE) as connection:
        folded = connection.scalar(sa.select(opt_outs.c.folded).filter_by(id=opt_out_id))
        if folded is None:
            raise NotFoundError("There is no such opt-out")
        theirs = set(connection.scalars(OPTED_OUT.where(opt_outs.c.id == opt_out_id)))
        study_uids = connection.scalars(
            sa.select(studies.c.uid).where(studies.c.patient_id.in_(theirs))
        )
        audit_log.record_in(connection, who, Action.OPT_OUT, study_uids, "1 taken back")
        ids, is_theirs = {opt_out_id}, KNOWN_IDS.c.patient_id.in_(theirs)
        if len(theirs) == 1:
            others = sa.select(opt_outs.c.id).join(KNOWN_IDS, _FITS)
            others = others.where(opt_outs.c.folded != folded)
            theirs_alone = others.where(is_theirs).except_(others.where(~is_theirs))
            ids.update(connection.scalars(theirs_alone))
        connection.execute(opt_outs.delete().where(opt_outs.c.id.in_(ids)))
        return connection.scalar(OPTED_OUT.where(is_theirs)) is None


def find(
    connection: sa.Connection, identifier: str = "", *, limit: int, offset: int = 0
) -> list[OptOut]:
    """Newest first: all, or those that fit an ID."""
    wanted = sa.select(opt_outs, _IN_ARCHIVE.label("in_archive"))
    wanted = wanted.order_by(opt_outs.c.id.desc()).limit(limit).offset(offset)
    if identifier:
        wanted = wanted.where(opt_outs.c.folded == fold_id(identifier))
    return [
        OptOut(
            row.id,
            row.identifier,
            row.issuer,
            row.actor,
            datetime.fromtimestamp(row.at, UTC),
            row.in_archive,
            exports_that_held(connection, row.identifier),
        )
        for row in connection.execute(wanted).all()
    ]


def exports_that_held(connection: sa.Connection, *identifiers: str) -> list[str]:
    """The finished exports that held these patients, under any ID of theirs. Oldest first."""
    fitting = patient_ids.fitting_each(connection, identifiers).values()
    keys = sorted({one.patient_key for known in fitting for one in known})
    every_id = set(identifiers)
    for some_keys in batches(keys, _AT_ONCE):
        theirs = sa.select(KNOWN_IDS.c.identifier).where(KNOWN_IDS.c.patient_id.in_(some_keys))
        every_id.update(connection.scalars(theirs))
    digests = audit_log.patient_digests(connection, _noted_forms(every_id))
    held = sa.select(*exports.c["id", "name"]).join(export_patients).distinct()
    found: dict[int, str] = {}
    for some in batches(digests, _AT_ONCE):
        found.update(connection.execute(held.where(export_patients.c.digest.in_(some))).all())
    return [name for _, name in sorted(found.items())]


def note_patients(connection: sa.Connection, export_id: int, keys: sa.Select[int]) -> None:
    """Keep whom an export holds, in a form that names no one once they are deleted."""
    names = sa.select(KNOWN_IDS.c.folded_identifier).where(KNOWN_IDS.c.patient_id.in_(keys))
    noted = sa.select(export_patients.c.digest).filter_by(export_id=export_id)
    known = set(connection.scalars(noted))
    if (
        digests := set(audit_log.patient_digests(connection, connection.scalars(names).all()))
        - known
    ):
        rows = [{"export_id": export_id, "digest": digest} for digest in digests]
        connection.execute(export_patients.insert(), rows)


def before_renaming(
    connection: sa.Connection, patient_key: int, heir_key: int | None = None
) -> None:
    """Let opt-outs follow a patient who is about to get another ID, or be merged into `heir_key`.

    Call it with the catalogue lock, while the patient's row is still as it was.
    """
    old = connection.execute(
        sa.select(patients.c.identifier).filter_by(id=patient_key)
    ).scalar_one()
    refused = connection.scalar(OPTED_OUT.where(KNOWN_IDS.c.patient_id == patient_key))
    with_id = bool(refused) or not is_placeholder(old)
    patient_ids.hand_over(connection, patient_key, heir_key or patient_key, with_id=with_id)
    spread(connection)
    withdraw_exports(connection)


def spread(connection: sa.Connection) -> None:
    """Record an opt-out under each ID of its patient, so that it outlives the patient's row."""
    uncovered = sa.select(KNOWN_IDS.c.identifier, KNOWN_IDS.c.issuer).where(
        KNOWN_IDS.c.patient_id.in_(OPTED_OUT), ~sa.exists().where(_FITS).correlate(KNOWN_IDS)
    )
    pairs = {(identifier, issuer) for identifier, issuer in connection.execute(uncovered)}
    _insert(connection, "(same patient)", {pair for pair in pairs if not is_placeholder(pair[0])})


def withdraw_exports(connection: sa.Connection) -> int:
    """End the exports that hold a refused study, and count them. Needs the catalogue lock."""
    return end(connection, HOLDS_REFUSED, State.WITHDRAWN, _OPTED_OUT_SINCE)


def _insert(connection: sa.Connection, actor: str, pairs: set[tuple[str, str]]) -> int:
    if not pairs:
        return 0
    known = connection.execute(sa.select(*opt_outs.c["identifier", "issuer"]))
    new = sorted(pairs.difference(map(tuple, known)))
    if new:
        rows = [
            {
                "identifier": identifier,
                "issuer": issuer,
                "folded": fold_id(identifier),
                "folded_issuer": fold_id(issuer),
            }
            for identifier, issuer in new
        ]
        connection.execute(opt_outs.insert().values(at=Now(), actor=actor), rows)
    return len(new)


def _noted_forms(identifiers: Iterable[str]) -> set[str]:
    """Exports of release 0.1.0 kept rarer marks in an ID, and on SQLite the case beyond ASCII."""
    forms = set()
    for identifier in identifiers:
        kept = re.sub(r"[ \-_./]", "", identifier).lstrip("0")
        forms |= {fold_id(identifier), kept.lower(), kept.encode().lower().decode()}
    return forms
