"""Whether this host's parts are alive, or can start. Each raises UnavailableError if not."""

import socket
import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from haustra.db.engine import Database
from haustra.errors import UnavailableError
from haustra.jobs import heartbeats
from haustra.settings import Settings, authority

_SECONDS = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def probe_server(settings: Settings) -> None:
    dicom, http = (_LOOPBACK.get(host, host) for host in (settings.dicom_host, settings.http_host))
    web = HTTPConnection(http, settings.http_port, _SECONDS)
    if settings.http_tls_certificate:
        # The certificate names the server as others reach it, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        web = HTTPSConnection(http, settings.http_port, timeout=_SECONDS, context=context)
    try:
        with closing(web):
            web.request("GET", "/healthz")
            if (status := web.getresponse().status) != 200:
                raise UnavailableError(f"/healthz answers {status}")
    except (OSError, HTTPException) as error:
        raise UnavailableError(f"No web server answers on {settings.http_port}: {error}") from None
    try:
        socket.create_connection((dicom, settings.dicom_port), _SECONDS).close()
    except OSError as error:
        raise UnavailableError(f"No listener answers on {settings.dicom_port}: {error}") from None


def require_free_ports(settings: Settings) -> None:
    for name in "dicom", "http":
        host, port = getattr(settings, f"{name}_host"), getattr(settings, f"{name}_port")
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            raise UnavailableError(
                f"Cannot listen on {authority(host, port)}: {error.strerror}. "
                f"Check HAUSTRA_{name.upper()}_HOST and HAUSTRA_{name.upper()}_PORT"
            ) from None


def probe_worker(settings: Settings) -> None:
    with Database(settings).read() as connection:
        here = [
            w for w in heartbeats.alive(connection) if w.name.startswith(f"{socket.gethostname()}:")
        ]
    if not any(worker.device and not worker.error for worker in here):
        causes = [worker.error or "The worker is still loading its model" for worker in here]
        raise UnavailableError(causes[0] if causes else "No worker runs on this host")
