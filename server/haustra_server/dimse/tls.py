"""TLS 1.2 and later (PS3.15 B.12), for the listener and for calls to peers."""

import socket
import ssl
import time

from haustra.errors import InvalidInputError
from haustra.settings import Settings
from haustra_server.dimse.protocol.commands import ProtocolError
from haustra_server.dimse.protocol.pdu_stream import HungUpError, PduStream

_HANDSHAKE = b"\x16"
"""The first byte of a TLS connection, which is no PDU's type."""


class HandshakeError(ProtocolError):
    """TLS could not be set up."""


def greet(stream: PduStream, context: ssl.SSLContext | None) -> bool:
    """Shake hands with a caller that begins with TLS, and return whether it did."""
    stream.waiting_since = time.monotonic()
    try:
        first = stream.connection.recv(1, socket.MSG_PEEK)
    except OSError:
        raise HungUpError("The other side said nothing") from None
    if first != _HANDSHAKE:
        return False
    if not context:
        raise HandshakeError("the listener has no certificate")
    try:
        stream.connection = secured = context.wrap_socket(
            stream.connection, server_side=True, do_handshake_on_connect=False
        )
        secured.do_handshake()
    except OSError as error:
        raise HandshakeError(explain(error)) from None
    return True


def server_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.dicom_tls_verify_clients and not (
        settings.dicom_tls_certificate and settings.dicom_tls_ca
    ):
        raise InvalidInputError(
            "HAUSTRA_DICOM_TLS_VERIFY_CLIENTS needs HAUSTRA_DICOM_TLS_CERTIFICATE"
            " and HAUSTRA_DICOM_TLS_CA"
        )
    if not settings.dicom_tls_certificate:
        return None
    context = _context(settings, ssl.Purpose.CLIENT_AUTH)
    if settings.dicom_tls_verify_clients:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(settings: Settings) -> ssl.SSLContext:
    """It checks the peer's certificate against the peer's host, and shows ours if asked."""
    return _context(settings, ssl.Purpose.SERVER_AUTH)


def explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not accepted ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError) and error.reason:
        return error.reason.replace("_", " ").lower()
    return "no answer in time" if isinstance(error, TimeoutError) else error.strerror or str(error)


def _context(settings: Settings, purpose: ssl.Purpose) -> ssl.SSLContext:
    setting = "CA"
    try:
        context = ssl.create_default_context(purpose, cafile=settings.dicom_tls_ca)
        setting = "CERTIFICATE or its key"
        if certificate := settings.dicom_tls_certificate:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, settings.dicom_tls_key, password="")
    except OSError as error:
        raise InvalidInputError(
            f"HAUSTRA_DICOM_TLS_{setting} cannot be loaded: {explain(error)}"
        ) from None
    return context
