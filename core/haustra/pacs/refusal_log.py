"""What the archive turned away, for the person who connects devices. No patient is named."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache, partial

import sqlalchemy as sa

from haustra.db.engine import Database, Lock, Now, Selection
from haustra.db.schema import refusals
from haustra.pacs.peers import Peer, Right, all_peers, likely_issuers

MOST_KEPT = 200
"""Repeats are counted in one row, and the rows seen longest ago give way."""
_LONGEST = 300
PATIENCE_SECONDS = 5
"""The caller waits for its answer meanwhile, and may have been refused for this very lock."""


class Cause(StrEnum):
    UNKNOWN_CALLER = "unknown-caller"
    NOT_ALLOWED = "not-allowed"
    """The detail is the `Right` that was missing."""
    UNKNOWN_DESTINATION = "unknown-destination"
    """The detail is the destination's AE title."""
    NOT_ENCRYPTED = "not-encrypted"
    HANDSHAKE = "handshake"
    NOT_OFFERED = "not-offered"
    BUSY = "busy"
    PROTOCOL = "protocol"
    OBJECT = "object"
    RESOURCES = "resources"
    REQUEST = "request"
    NOT_SENT = "not-sent"


# What happened, and what to do about it.
_WORDS = {
    Cause.UNKNOWN_CALLER: (
        "It is not registered under this AE title and address.",
        "If you know this device, register it:",
    ),
    Cause.NOT_ALLOWED: ("It asked to {}, which it may not.", "If it should, allow that:"),
    Cause.UNKNOWN_DESTINATION: (
        "It asked for images to be sent to {}, which is not a peer with a port.",
        "If that device should get images, register it:",
    ),
    Cause.NOT_ENCRYPTED: (
        "It is registered with TLS, but called without.",
        "Turn TLS on in the device's DICOM settings.",
    ),
    Cause.HANDSHAKE: (
        "TLS could not be set up: {}.",
        "Check the certificates on both sides, and the HAUSTRA_DICOM_TLS settings.",
    ),
    Cause.NOT_OFFERED: (
        "It asked only for what Haustra does not offer: {}.",
        "Send that to another system, or choose a standard format on the device.",
    ),
    Cause.BUSY: ("All connections were in use.", "Let the senders open fewer at a time."),
    Cause.PROTOCOL: (
        "Its connection was closed: {}.",
        "Check the network, and that the device speaks DICOM to this port. Then send again.",
    ),
    Cause.OBJECT: ("An object was not stored: {}.", "Correct it on the device, and send it again."),
    Cause.RESOURCES: (
        "An object was not stored: {}.",
        "Check the server's disk and database, and then send it again.",
    ),
    Cause.REQUEST: ("A request was not answered: {}.", "Correct the request on the device."),
    Cause.NOT_SENT: (
        "Objects that it asked for were not sent: {}.",
        "Check that the receiver is running and takes this kind of object.",
    ),
}


@dataclass(frozen=True)
class Refusal:
    last_at: datetime
    times: int
    ae_title: str
    """Empty if the caller never gave one."""
    address: str
    cause: Cause
    what: str
    advice: str
    command: str
    """The command that would let the caller in, where there is one."""


def record(database: Database, cause: Cause, ae_title: str, address: str, detail: str = "") -> None:
    """Note a refusal. `detail` is a `HaustraError`'s message or other text without patient data."""
    said = {"ae_title": ae_title, "address": address, "detail": detail.rstrip(".")}
    key = {name: _printable(text) for name, text in said.items()} | {"cause": cause.value}
    again = refusals.update().filter_by(**key).values(times=refusals.c.times + 1, last_at=Now())
    with database.write(Lock.REFUSALS, patience=PATIENCE_SECONDS) as connection:
        if not connection.execute(again).rowcount:
            connection.execute(refusals.insert().values(times=1, last_at=Now(), **key))
            kept = _newest_first(sa.select(refusals.c.id)).limit(MOST_KEPT)
            connection.execute(refusals.delete().where(refusals.c.id.not_in(kept)))


def recent(database: Database) -> list[Refusal]:
    """The refusals, newest first."""
    peers = all_peers(database)
    with database.read() as connection:
        rows = connection.execute(_newest_first(sa.select(refusals))).all()
    issuers_at = cache(partial(likely_issuers, database))
    found = []
    for row in rows:
        cause = Cause(row.cause)
        what, advice = _WORDS[cause]
        is_new = _subject(cause, row.ae_title, row.detail) not in (None, *peers)
        issuers = issuers_at(row.address) if is_new else []
        command = _command(cause, row.ae_title, row.address, row.detail, peers, issuers)
        if command is None:
            advice = "It has been registered since."
        elif issuers:
            choice = " or ".join(issuers)
            advice = f"Its --issuer is {choice}, unless it has its own patient register. {advice}"
        refusal = Refusal(
            last_at=datetime.fromtimestamp(row.last_at, UTC),
            times=row.times,
            ae_title=row.ae_title,
            address=row.address,
            cause=cause,
            what=what.format(row.detail),
            advice=advice,
            command=command or "",
        )
        found.append(refusal)
    return found


def clear(database: Database) -> None:
    with database.write(Lock.REFUSALS) as connection:
        connection.execute(refusals.delete())


def _newest_first(wanted: Selection) -> Selection:
    return wanted.order_by(refusals.c.last_at.desc(), refusals.c.id.desc())


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_LONGEST]))


def _subject(cause: Cause, caller: str, detail: str) -> str | None:
    """The AE title whose registration would mend it, if any would."""
    if cause is Cause.UNKNOWN_DESTINATION:
        return detail
    return caller if cause in (Cause.UNKNOWN_CALLER, Cause.NOT_ALLOWED) else None


def _command(
    cause: Cause, caller: str, address: str, detail: str, peers: dict[str, Peer], issuers: list[str]
) -> str | None:
    """The `peer add` line that keeps all else of a known peer. None if that is how it stands.

    A new peer gets one of `issuers`. With several, the line cannot run until one is filled in.
    """
    if (ae_title := _subject(cause, caller, detail)) is None:
        return ""
    if cause is Cause.UNKNOWN_DESTINATION:
        address, detail = "HOST", ""
    known = peers.get(ae_title)
    issuer = issuers[0] if len(issuers) == 1 else ""
    peer = known or Peer(ae_title, address, None, frozenset({Right.STORE}), issuer)
    host = address if cause is Cause.UNKNOWN_CALLER else peer.host
    allow = peer.allow | {Right(detail)} if detail else peer.allow
    port = peer.port or ("PORT" if cause is Cause.UNKNOWN_DESTINATION else None)
    if known and (host, allow, port) == (known.host, known.allow, known.port):
        return None
    words = ["--host", host]
    if port:
        words += ["--port", str(port)]
    words += ["--allow", ",".join(right for right in Right if right in allow)]
    if peer.issuer:
        words += ["--issuer", peer.issuer]
    if peer.tls:
        words.append("--tls")
    if len(issuers) > 1:
        words.append("--issuer")
    # The caller chose its AE title, so it must pass neither for an option nor for shell syntax.
    words = [*words, "--", ae_title] if ae_title.startswith("-") else [ae_title, *words]
    return shlex.join(["haustra", "peer", "add", *words])
