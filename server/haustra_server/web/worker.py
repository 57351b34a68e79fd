"""gunicorn's threaded worker, with the limits on slow clients that it leaves to a proxy."""

import socket
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

HEAD_SECONDS = 30
"""For the TLS handshake and a request's headers together."""
SILENCE_SECONDS = 120
"""Within a body, in either direction. A transfer that moves may take any time."""
MOST_STRANGERS = 128
"""Connections that have not yet sent their headers. Beyond it, the oldest are closed."""


class Worker(ThreadWorker):  # type: ignore[misc]
    def init_process(self) -> None:
        self._strangers: dict[Any, float] = {}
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
            with suppress(OSError):
                # Beneath TLS, whose state belongs to the thread that this wakes.
                socket.socket.shutdown(conn.sock, socket.SHUT_RDWR)

    def handle(self, conn: Any) -> Any:
        outcome = super().handle(conn)
        self._strangers.pop(conn, None)
        if outcome is False:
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
            return super().handle_request(req, conn)
        except (TimeoutError, ConnectionError):
            return False
