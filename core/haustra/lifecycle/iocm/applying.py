"""Taking in a note, and withholding the objects that it names, whichever comes first."""

from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.audit_log import Action, Actor
from haustra.catalog import patient_aliases
from haustra.catalog.headers import Header, Patient
from haustra.db.engine import Now
from haustra.db.schema import (
    instances,
    patients,
    rejection_notes,
    rejections,
    series,
    studies,
    withheld,
)
from haustra.errors import ForbiddenError
from haustra.file_store import Spool
from haustra.lifecycle.deletion import drop_if_empty, rearranging, take_out
from haustra.lifecycle.iocm import withheld_lesions


class Reason(StrEnum):
    """By the DCM code of the note's document title."""

    QUALITY = "113001"
    PATIENT_SAFETY = "113037"
    WRONG_WORKLIST_ENTRY = "113038"
    RETENTION_EXPIRED = "113039"

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").capitalize()


@dataclass(frozen=True)
class Note:
    reason: Reason
    objects: frozenset[tuple[str, str]]
    """Each one's Study Instance UID and SOP Instance UID."""


STANDING = rejection_notes.c.undone_by.is_(None)
NAMED = (
    rejections.join(instances, instances.c.uid == rejections.c.uid)
    .join(series)
    .join(studies, (studies.c.id == series.c.study_id) & (studies.c.uid == rejections.c.study_uid))
)
"""The stored instances that notes name, whoever's they are."""

_PERSON = "issuer", "identifier", "name", "birth_date", "sex"
_AGAINST = (
    sa.select(*rejection_notes.c["id", "patient_id"])
    .join(rejections)
    .where(rejections.c.uid == sa.bindparam("uid"), STANDING)
    .where(rejections.c.study_uid == sa.bindparam("study_uid"))
    .order_by(rejection_notes.c.id)
)


def admit_note(
    archive: Archive, spool: Spool, sha256: str, header: Header, note: Note, source: str
) -> bool:
    """Store and apply a note, durably. False if it is known, in which case an undoing stands."""
    allowed = archive.settings.rejecting_senders
    if allowed and source not in map(str.strip, allowed.split(",")):
        raise ForbiddenError(f"{source} is not among the senders who may reject images")
    with rearranging(archive.database) as connection:
        if known := _known_as(connection, sha256, header, note):
            if known == sha256:  # A resend mends a lost or damaged file.
                archive.files.keep(spool, sha256)
            return False
        archive.files.keep(spool, sha256)
        patient_key = _patient_of(connection, header)
        row = {
            "patient_id": patient_key,
            "study_uid": header.study.uid,
            "uid": header.instance.uid,
            "sha256": sha256,
            "size": spool.size,
            "reason": note.reason,
            "source": source,
        }
        insert = rejection_notes.insert().values(received_at=Now()).returning(rejection_notes.c.id)
        note_id = connection.execute(insert, row).scalar_one()
        named = [{"study_uid": study, "uid": uid} for study, uid in sorted(note.objects)]
        connection.execute(rejections.insert().values(note_id=note_id), named)
        study_uids = (each["study_uid"] for each in named)
        detail = f"note {note_id}, {note.reason.label.lower()}, {len(named)} objects"
        audit_log.record_in(connection, _sender(source), Action.REJECT, study_uids, detail)
        apply_notes(connection, patient_key)
    return True


def apply_notes(connection: sa.Connection, patient_key: int) -> None:
    """Withhold the patient's instances that their own notes name. It needs `rearranging`.

    As with an arriving object, so are those of a second record that fits the patient, such as the
    copies to which a PACS has added an issuer.
    """
    named = (
        sa.select(instances.c.id)
        .select_from(NAMED.join(rejection_notes, rejection_notes.c.id == rejections.c.note_id))
        .where(STANDING, rejection_notes.c.patient_id == patient_key)
        .correlate(None)
    )
    _withhold_stored(connection, named.where(studies.c.patient_id == patient_key), patient_key)
    with_owners = sa.select(studies.c.id, studies.c.uid, patients.c.id, *patients.c[_PERSON]).join(
        patients
    )
    others = with_owners.where(studies.c.id.in_(named.with_only_columns(studies.c.id)))
    for study_id, study_uid, owner, *said in connection.execute(others).all():
        if patient_aliases.names(connection, Patient(*said), patient_key, study_uid):
            _withhold_stored(connection, named.where(studies.c.id == study_id), owner)
            drop_if_empty(connection, owner)


def _withhold_stored(connection: sa.Connection, named: sa.Select[int], owner: int) -> None:
    columns = *rejections.c["note_id", "study_uid"], *instances.c["sha256", "size", "source"]
    rows = {row.id: row._asdict() for row in connection.execute(named.add_columns(*columns))}
    if not rows:
        return
    for instance_id, kept in withheld_lesions.of_instances(connection, named).items():
        rows[instance_id]["marks"] = kept
    for instance_id, kept in withheld_lesions.verdicts_of(connection, named).items():
        rows[instance_id]["verdicts"] = kept
    lesions = withheld_lesions.lesions_of(connection, owner)
    take_out(connection, named)
    for row in rows.values():
        del row["id"]
        _list(connection, row)
    withheld_lesions.keep_lost_lesions(
        connection, owner, lesions, [row["sha256"] for row in rows.values()]
    )


def withhold(
    connection: sa.Connection, header: Header, sha256: str, size: int, source: str
) -> bool:
    """Whether a note rejects an arriving object. If so it is listed, and its file must be kept.

    One that now names another patient has been corrected at its source, and is let in. It needs
    the catalogue lock.
    """
    given = {"uid": header.instance.uid, "study_uid": header.study.uid}
    for note_id, patient_key in connection.execute(_AGAINST, given).all():
        if not patient_aliases.names(connection, header.patient, patient_key, header.study.uid):
            continue
        if not connection.scalar(sa.select(sa.exists().where(withheld.c.note_id == note_id))):
            # The note came first, and may give the patient another issuer than their images do.
            owner = patient_aliases.resolve_renamed(connection, header.patient, header.study.uid)
            connection.execute(
                rejection_notes.update().filter_by(id=note_id).values(patient_id=owner)
            )
            drop_if_empty(connection, patient_key)
        row = {"note_id": note_id, "study_uid": header.study.uid, "sha256": sha256}
        _list(connection, row | {"size": size, "source": source})
        return True
    return False


def _list(connection: sa.Connection, row: dict[str, object]) -> None:
    listed = withheld.update().filter_by(sha256=row["sha256"]).values(note_id=row["note_id"])
    if not connection.execute(listed).rowcount:
        connection.execute(withheld.insert(), row)


def _known_as(connection: sa.Connection, sha256: str, header: Header, note: Note) -> str | None:
    """The stored file of the same note, which may have come by another way."""
    namesakes = sa.select(rejection_notes).filter_by(uid=header.instance.uid)
    for known in connection.execute(namesakes).all():
        named = sa.select(*rejections.c["study_uid", "uid"]).filter_by(note_id=known.id)
        if known.sha256 == sha256 or {*map(tuple, connection.execute(named))} == note.objects:
            return str(known.sha256)
    return None


def _patient_of(connection: sa.Connection, header: Header) -> int:
    """The owner of the note's study, and where there is none, whom intake would choose.

    The PACS may have corrected the patient since, so what the note says of them counts only where
    two patients share the study's UID.
    """
    having = sa.select(studies.c.patient_id).filter_by(uid=header.study.uid).order_by(studies.c.id)
    owners = connection.scalars(having).all()
    noted = sa.select(rejection_notes.c.patient_id).filter_by(study_uid=header.study.uid)
    for owner in [*owners, *connection.scalars(noted).all()]:
        if patient_aliases.names(connection, header.patient, owner, header.study.uid):
            return int(owner)
    if len(owners) == 1:
        return int(owners[0])
    return patient_aliases.resolve_renamed(connection, header.patient, header.study.uid)


def _sender(source: str) -> Actor:
    return audit_log.command_line() if source == "import" else audit_log.peer(source)
