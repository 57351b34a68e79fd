"""gunicorn's threaded worker, with the limits on slow clients that it leaves to a proxy.

gunicorn has no supported way to set them. Its `timeout` watches a whole process, `keepalive` only
a connection between requests, and its first hook, `pre_request`, runs when the headers have come.
So a client that stops inside its headers keeps a thread for ever. gunicorn's own answer is a
buffering proxy, which a one-machine installation does not have.

The methods below are therefore overridden, though gunicorn does not promise to keep them. Its major
version is pinned, and `test_gunicorn_worker.py` checks what they rely on.
"""

import json
import logging
import socket
import ssl
import time
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from weakref import WeakSet

from gunicorn import util
from gunicorn.http import errors
from gunicorn.workers.gthread import ThreadWorker

from haustra.logs import log_failure

log = logging.getLogger(__name__)

HEAD_SECONDS = 30
"""For the TLS handshake and a request's headers together."""
SILENCE_SECONDS = 120
"""Within a body, in either direction."""
MOST_STRANGERS = 128
"""Connections that have not yet sent their headers. Beyond it, the oldest are closed."""
LONGEST_LINE = 8190
MOST_HEADERS = 100

_INTERNAL = 500, "An internal error; the server's log has more"
_REFUSALS: dict[type[Exception], tuple[int, str]] = {
    errors.LimitRequestLine: (414, f"A request's first line has at most {LONGEST_LINE:,} bytes"),
    errors.LimitRequestHeaders: (
        431,
        f"A request has at most {MOST_HEADERS} headers, of {LONGEST_LINE:,} bytes each",
    ),
    errors.InvalidResponseHeader: _INTERNAL,
    errors.InvalidResponseHeaderName: _INTERNAL,
    errors.ParseException: (400, "The request is not well-formed HTTP/1"),
    Exception: _INTERNAL,
}


class Worker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        self._strangers: dict[Any, float] = {}
        self._late: WeakSet[Any] = WeakSet()
        super().init_process()

    def enqueue_req(self, conn: Any) -> None:
        self._strangers[conn] = time.monotonic() + HEAD_SECONDS
        super().enqueue_req(conn)

    def notify(self) -> None:
        """Runs in each turn of the main loop, also during shutdown."""
        super().notify()
        waiting = self._strangers.copy()
        for place, (conn, deadline) in enumerate(waiting.items()):
            crowded = len(waiting) - place > MOST_STRANGERS
            stopping = not self.alive and deadline - time.monotonic() < HEAD_SECONDS - 2
            if not (crowded or stopping or deadline < time.monotonic()):
                break
            self._strangers.pop(conn, None)
            self._late.add(conn)
            with suppress(OSError):
                # Beneath TLS, whose state belongs to the thread that this wakes.
                socket.socket.shutdown(conn.sock, socket.SHUT_RD)

    def handle(self, conn: Any) -> Any:
        outcome = super().handle(conn)
        self._strangers.pop(conn, None)
        if outcome is False:
            if conn in self._late:
                _refuse(conn.sock, 408, "The request's headers came too slowly")
            # gunicorn would wait for the client's side to close in the thread that accepts.
            with suppress(OSError):
                conn.close(graceful=True)
        return outcome

    def finish_request(self, conn: Any, fs: Future[Any]) -> None:
        if not fs.cancelled() and not fs.exception() and fs.result() is False:
            self.nr_conns -= 1
        else:
            super().finish_request(conn, fs)

    def handle_request(self, req: Any, conn: Any) -> Any:
        # The log-in form is the one body that is read for a stranger.
        if not (req.method == "POST" and req.path.endswith("/login")):
            self._strangers.pop(conn, None)
        conn.sock.settimeout(SILENCE_SECONDS)
        try:
            keep = super().handle_request(req, conn)
            return keep and conn not in self._late
        except (TimeoutError, ConnectionError):
            return False
        finally:
            self._late.discard(conn)

    def handle_error(self, req: Any, client: Any, addr: Any, exc: Exception) -> None:
        """gunicorn would answer in HTML, and log the address, which may name a patient."""
        if isinstance(exc, ssl.SSLError):
            log.info("TLS failed with %s: %s", addr[0], exc.reason)
            return
        known = (_REFUSALS[kind] for kind in type(exc).__mro__ if kind in _REFUSALS)
        status, detail = next(known, _INTERNAL)
        if status == 500:
            log_failure(log, "A request failed", exc)
        else:
            log.info("Refused a request from %s: %s", addr[0], type(exc).__name__)
        _refuse(client, status, detail)


def _refuse(client: socket.socket, status: int, detail: str) -> None:
    """As an `error_responses.Problem`, for a request that never reaches the application."""
    title = HTTPStatus(status).phrase
    body = json.dumps({"status": status, "title": title, "detail": detail})
    head = f"HTTP/1.1 {status} {title}\r\nConnection: close\r\nContent-Type: application/json\r\n"
    with suppress(OSError):
        util.write_nonblock(client, f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
