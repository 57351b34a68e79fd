"""Writing the audit trail: who did what, to which studies. `haustra.audit.audit_search` reads it.

Record before the data is shown. If the event cannot be stored, the error stops the request.
"""

import hmac
import json
import os
import pwd
import threading
import time
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from haustra.catalog.patient_identity import fold_id
from haustra.db.engine import Database, Now
from haustra.db.schema import archive, audit_events, audit_exams, audit_patients, patients, studies

SITTING_SECONDS = 15 * 60
_MOST_REMEMBERED = 20_000
_MOST_DETAIL = 500


class Action(StrEnum):
    VIEW = "view"
    OPEN_CASE = "open-case"
    """From a result that named no one, to that patient's exam."""
    LIST = "list"
    SEARCH = "search"
    """For similar frames."""
    QUERY = "query"
    """By attributes: C-FIND and QIDO-RS."""
    RETRIEVE = "retrieve"
    SEND = "send"
    PULL = "pull"
    IMPORT = "import"
    EXPORT = "export"
    DOWNLOAD = "download"
    EDIT = "edit"
    DELETE = "delete"
    REJECT = "reject"
    MERGE = "merge"
    CORRECT = "correct"
    OPT_OUT = "opt-out"
    BACKUP = "backup"
    RESTORE = "restore"
    CONFIGURE = "configure"
    ACCOUNT = "account"
    LOG_IN = "log-in"
    FAILED_LOG_IN = "failed-log-in"
    LOG_OUT = "log-out"
    DENIED = "denied"
    READ_AUDIT = "read-audit"


# One sitting makes hundreds of these requests, so an event's exact repeats are left out.
_FOLDED = {
    *(Action.VIEW, Action.LIST, Action.QUERY, Action.RETRIEVE),
    *(Action.DENIED, Action.READ_AUDIT),
}
# After these, the catalogue no longer leads from the patient's ID to the studies.
_UNLINKING = {Action.DELETE, Action.REJECT, Action.MERGE, Action.CORRECT}


class ActorKind(StrEnum):
    USER = "user"
    TOKEN = "token"
    PEER = "peer"
    COMMAND = "command"
    SYSTEM = "system"


@dataclass(frozen=True)
class Actor:
    """Whoever acts. An `accounts.Principal` is one."""

    name: str
    role: str = ""
    _: KW_ONLY
    kind: ActorKind = ActorKind.USER
    address: str = ""


def peer(ae_title: str, address: str = "") -> Actor:
    return Actor(ae_title, kind=ActorKind.PEER, address=address)


def system(task: str) -> Actor:
    """Haustra itself, in a task such as "retention"."""
    return Actor(task, kind=ActorKind.SYSTEM)


def command_line() -> Actor:
    """The operating system's user, and the one who became it through sudo."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container's user may have no name.
        name = f"uid {os.getuid()}"
    caller = os.environ.get("SUDO_USER")
    return Actor(f"{caller} as {name}" if caller else name, kind=ActorKind.COMMAND)


_recent: WeakKeyDictionary[Database, dict[int, float]] = WeakKeyDictionary()
# A page's pictures are asked for at once. Each repeat waits until the first event is durable.
_WRITING = [threading.Lock() for _ in range(64)]
_EVENT = audit_events.insert().values(at=Now()).returning(audit_events.c.id)
_STUDIES = {
    dialect: sa.text(
        f"INSERT INTO audit_exams (event_id, study_uid) SELECT :event, value FROM {unpacked}"
    )
    for dialect, unpacked in (
        ("sqlite", "json_each(:uids)"),
        ("postgresql", "json_array_elements_text(CAST(:uids AS json))"),
    )
}


def record(
    database: Database, who: Actor, action: Action, study_uids: Iterable[str] = (), detail: str = ""
) -> None:
    """Add one event, durably, in a transaction of its own.

    `study_uids` may be of any number, and may have repeats. `detail` is a few words, such as
    "C-MOVE to PACS" or "export 12", and never holds a patient's name, ID or birth date.
    """
    uids = tuple(dict.fromkeys(study_uids))
    recent = _recent.setdefault(database, {})
    key, now = hash((who, action, uids, detail)), time.monotonic()
    with _WRITING[key % len(_WRITING)]:
        if recent.get(key, now) > now:
            return
        with database.write() as connection:
            record_in(connection, who, action, uids, detail)
        if action in _FOLDED:
            if len(recent) >= _MOST_REMEMBERED:
                recent.clear()
            recent[key] = now + SITTING_SECONDS


def record_in(
    connection: sa.Connection,
    who: Actor,
    action: Action,
    study_uids: Iterable[str] = (),
    detail: str = "",
) -> None:
    """As `record`, inside a `database.write()`, so that the event stands or falls with a change.

    Call it before deleting, merging or correcting, while the studies still lead to their patients.
    """
    uids = [*dict.fromkeys(study_uids)]
    row = {
        "kind": who.kind,
        "actor": _storable(who.name),
        "role": who.role,
        "address": _storable(who.address),
        "action": action,
        "detail": _storable(detail),
        "exam_count": len(uids),
        "study_uid": uids[0] if uids else "",
    }
    event = connection.execute(_EVENT, row).scalar_one()
    if uids:
        named = {"event": event, "uids": json.dumps(uids)}
        connection.execute(_STUDIES[connection.dialect.name], named)
        if action in _UNLINKING:
            _remember_patients(connection, event)


def patient_digests(connection: sa.Connection, identifiers: Iterable[str]) -> list[str]:
    """What the trail keeps of patients' IDs: enough to recognise one that is asked about."""
    key = connection.execute(sa.select(archive.c.secret_key)).scalar_one().encode()
    return [hmac.digest(key, f"audit {each}".encode(), "sha256").hex() for each in identifiers]


def _remember_patients(connection: sa.Connection, event: int) -> None:
    named = sa.select(audit_exams.c.study_uid).where(audit_exams.c.event_id == event)
    owners = sa.select(*studies.c["uid", "patient_id"], patients.c.identifier).join(patients)
    rows = connection.execute(owners.where(studies.c.uid.in_(named))).all()
    exact = patient_digests(connection, (row.identifier for row in rows))
    folded = patient_digests(connection, (fold_id(row.identifier) for row in rows))
    links = [
        {"study_uid": row.uid, "patient_key": row.patient_id, "digest": one, "folded_digest": other}
        for row, one, other in zip(rows, exact, folded, strict=True)
    ]
    if links:
        connection.execute(audit_patients.insert(), links)


def _storable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text[:_MOST_DETAIL])
