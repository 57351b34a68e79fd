"""Who is calling, and what they may do."""

import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from haustra.database import Database
from haustra.errors import ForbiddenError
from haustra.peers import Right, all_peers


@dataclass(frozen=True)
class Caller:
    ae_title: str
    rights: frozenset[Right]
    issuer: str = ""

    def require(self, right: Right) -> None:
        if right not in self.rights:
            raise ForbiddenError(f"{self.ae_title} is not registered to {right}")


def identify(database: Database, ae_title: str, address: str) -> Caller | None:
    """A registered peer at its own address has its rights; this machine may otherwise store."""
    origin = _parse(address)
    peer = all_peers(database).get(ae_title)
    if peer and origin in _addresses(peer.host):
        return Caller(ae_title, peer.allow, peer.issuer)
    return Caller(ae_title, frozenset({Right.STORE})) if origin.is_loopback else None


def _addresses(host: str) -> set[IPv4Address | IPv6Address]:
    try:
        return {_parse(str(info[4][0])) for info in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


def _parse(address: str) -> IPv4Address | IPv6Address:
    parsed = ip_address(address)
    return (isinstance(parsed, IPv6Address) and parsed.ipv4_mapped) or parsed
