"""Asking for a result to be sent. What can be refused at once is, and the rest is an errand."""

import sqlalchemy as sa

from haustra.audit import audit_log
from haustra.catalog import lookup
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import FrameKey
from haustra.db.engine import Database
from haustra.errors import InvalidInputError
from haustra.features.record import Features
from haustra.pacs import outbox
from haustra.pacs.outbox import Errand, Kind
from haustra.pacs.peers import Peer, Right, all_peers
from haustra.pacs.results.confirmed_priors import confirmed_frames
from haustra.pacs.results.sources import Source, fit_source
from haustra.search.query import stored_query

_HOW_TO_ADD = "haustra peer add AE --host HOST --port PORT --allow store,query,retrieve"


def destinations(database: Database) -> dict[str, Peer]:
    """The peers that can be called, and may have patients' images."""
    peers = all_peers(database).items()
    return {title: peer for title, peer in peers if peer.port and Right.RETRIEVE in peer.allow}


def destination(database: Database, ae_title: str | None) -> Peer:
    """The named one, or the only one."""
    able = destinations(database)
    if not able:
        raise InvalidInputError(f"No PACS is registered to take results: {_HOW_TO_ADD}")
    if not ae_title and len(able) == 1:
        [ae_title] = able
    if ae_title not in able:
        raise InvalidInputError(f"Name a peer that takes results: {', '.join(able)}")
    return able[ae_title]


def depth_source(connection: sa.Connection, frame: FrameRef | FrameKey) -> tuple[Source, Features]:
    """Raises unless the frame has a depth map that may be sent."""
    instance = lookup.find_frame(connection, frame)
    features = stored_query(connection, instance.frame(frame.number)).features
    return fit_source(connection, FrameKey(instance.id, frame.number)), features


def ask_for_depth_map(
    database: Database, who: audit_log.Actor, frame: FrameRef | FrameKey, ae_title: str | None
) -> Errand:
    peer = destination(database, ae_title)
    with database.write() as connection:
        source, _ = depth_source(connection, frame)
        return _ask(connection, who, Kind.DEPTH_MAP, peer, source.filing.study_id, source.frame)


def ask_for_confirmed_priors(
    database: Database, who: audit_log.Actor, study_id: int, ae_title: str | None
) -> Errand:
    peer = destination(database, ae_title)
    with database.write() as connection:
        confirmed_frames(connection, study_id)
        return _ask(connection, who, Kind.CONFIRMED_PRIORS, peer, study_id)


def frame_key(frame: FrameKey) -> str:
    """Of the errand for a frame's depth map."""
    return f"{frame.instance_id}-{frame.number}"


def _ask(
    connection: sa.Connection,
    who: audit_log.Actor,
    kind: Kind,
    peer: Peer,
    study_id: int,
    frame: FrameKey | None = None,
) -> Errand:
    errand_id = outbox.add(
        connection,
        kind,
        peer.ae_title,
        frame_key(frame) if frame else str(study_id),
        asked_by=who.name,
        study_id=study_id,
        instance_id=frame.instance_id if frame else None,
        details={"frame": frame.number} if frame else {},
    )
    errand = outbox.find(connection, errand_id)
    detail = f"asked for {kind} to {peer.ae_title}, errand {errand.id}"
    audit_log.record_in(
        connection, who, audit_log.Action.SEND, [errand.study_instance_uid or ""], detail
    )
    return errand
