"""HTTPS: the certificate, and the refusal to serve a network without it."""

import ipaddress
import logging
import socket
import ssl
from pathlib import Path

from haustra.errors import InvalidInputError
from haustra.settings import Settings

log = logging.getLogger(__name__)


def check_transport(settings: Settings) -> None:
    """Refuse files that cannot serve HTTPS, and passwords that would cross a network readable."""
    host = (settings.http_published_host or settings.http_host).strip("[]")
    if settings.http_tls_certificate:
        Certificate(settings.http_tls_certificate, settings.http_tls_key)
    elif not (settings.https or settings.http_unencrypted or _is_loopback(host)):
        raise InvalidInputError(
            f"HTTP on {host} would carry passwords and patients' data unencrypted. "
            "Set HAUSTRA_HTTP_TLS_CERTIFICATE and HAUSTRA_HTTP_TLS_KEY; or "
            "HAUSTRA_BEHIND_TLS_PROXY=true; or, if no other machine can reach the port, "
            "HAUSTRA_HTTP_UNENCRYPTED=true"
        )


class Certificate:
    """Read again when its files change, so that a renewal needs no restart."""

    def __init__(self, chain: Path, key: Path | None) -> None:
        self._files = chain, key or chain
        self._stamps = self._read_stamps()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._context = self._load()
            except InvalidInputError as error:
                log.error("The former certificate stays in use. %s", error)
        return self._context

    def _read_stamps(self) -> list[tuple[int, int]]:
        found = [path.stat() for path in self._files if path.exists()]
        return [(file.st_ctime_ns, file.st_size) for file in found]

    def _load(self) -> ssl.SSLContext:
        chain, key = self._files
        for path, label in (chain, "CERTIFICATE"), (key, "PRIVATE KEY"):
            try:
                content = path.read_bytes()
            except OSError as error:
                raise InvalidInputError(f"Cannot read {path}: {error.strerror}") from None
            if f"{label}-----".encode() not in content:
                raise InvalidInputError(f"{path} holds no {label.lower()} in PEM form")
        if b"ENCRYPTED" in content:
            raise InvalidInputError(f"{key} needs a passphrase; remove it with `openssl pkey`")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # HTTP marks its own ends. Without this, OpenSSL 3 lets no refusal reach a slow client.
        context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        try:
            context.load_cert_chain(chain, key)
        except OSError as error:
            cause = getattr(error, "reason", None) or "damaged"
            raise InvalidInputError(
                f"The key {key} and the certificate {chain} cannot be used together: "
                + cause.lower().replace("_", " ")
            ) from None
        return context


def _is_loopback(host: str) -> bool:
    found = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    return all(ipaddress.ip_address(place[4][0]).is_loopback for place in found)
