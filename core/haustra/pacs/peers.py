"""The DICOM nodes that may talk to the archive."""

import re
from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from haustra.db.engine import Database
from haustra.db.schema import patients, peers
from haustra.errors import InvalidInputError, NotFoundError
from haustra.settings import AE_TITLE

_ALL = sa.select(peers).order_by(peers.c.ae_title)


class Right(StrEnum):
    STORE = "store"
    QUERY = "query"
    RETRIEVE = "retrieve"


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int | None
    allow: frozenset[Right]
    issuer: str = ""
    """Given to this peer's patients when their objects name none."""
    tls: bool = False
    """Whether it is called over TLS, and refused when it calls without."""


def save_peer(database: Database, peer: Peer) -> None:
    """Register a peer, in place of any with the same AE title."""
    if not re.fullmatch(AE_TITLE, peer.ae_title):
        raise InvalidInputError("An AE title is 1 to 16 ASCII characters, without a backslash")
    if not re.fullmatch(r"[\w.:%-]+", peer.host):
        raise InvalidInputError("A peer's host is one host name or IP address")
    with database.write() as connection:
        connection.execute(peers.delete().where(peers.c.ae_title == peer.ae_title))
        connection.execute(peers.insert(), vars(peer) | {"allow": ",".join(sorted(peer.allow))})


def likely_issuers(database: Database, host: str) -> list[str]:
    """For a new device: the issuers of the peers at its address, of all peers, or of patients."""
    of_peers = sa.select(peers.c.issuer).where(peers.c.issuer != "")
    of_patients = sa.select(patients.c.issuer).where(patients.c.issuer != "")
    with database.read() as connection:
        for wanted in of_peers.filter_by(host=host), of_peers, of_patients:
            if found := connection.scalars(wanted.distinct()).all():
                return sorted(found)
    return []


def remove_peer(database: Database, ae_title: str) -> None:
    with database.write() as connection:
        if not connection.execute(peers.delete().where(peers.c.ae_title == ae_title)).rowcount:
            raise NotFoundError(f"No peer has the AE title {ae_title}")


def find_peer(database: Database, ae_title: str) -> Peer:
    if peer := all_peers(database).get(ae_title):
        return peer
    raise NotFoundError(f"No peer has the AE title {ae_title}")


def all_peers(database: Database) -> dict[str, Peer]:
    """By AE title."""
    with database.read() as connection:
        rows = connection.execute(_ALL).all()
    return {
        row.ae_title: Peer(
            row.ae_title,
            row.host,
            row.port,
            frozenset(map(Right, filter(None, row.allow.split(",")))),
            row.issuer,
            row.tls,
        )
        for row in rows
    }
