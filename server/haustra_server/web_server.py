"""Running the application in gunicorn. It is imported before the fork, once for all processes."""

import threading
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication

from haustra.archive import Archive
from haustra.search.warm_up import warm_up
from haustra.settings import Settings, authority
from haustra_server.web.tls import Certificate
from haustra_server.web.worker import LONGEST_LINE, MOST_HEADERS, Worker
from haustra_server.web_app import create_app

_THREADS = 384
"""Started as they are needed. Most wait for a client; `limits.AT_WORK` bounds those at work."""
_CONNECTIONS = 640
"""Leaves room for files under the usual limit of 1,024 descriptors."""


class WebServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, ready: Callable[[], None]) -> None:
        self._settings, self._ready = settings, ready
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": authority(self._settings.http_host, self._settings.http_port),
            "workers": self._settings.http_processes,
            "worker_class": Worker,
            "threads": _THREADS,
            "worker_connections": _CONNECTIONS,
            "limit_request_line": LONGEST_LINE,
            "limit_request_field_size": LONGEST_LINE,
            "limit_request_fields": MOST_HEADERS,
            # For a process that hangs as a whole. A long request does not count.
            "timeout": 120,
            "graceful_timeout": 10,
            "loglevel": "error",
            "control_socket_disable": True,
            "post_worker_init": lambda _: self._ready(),
        }
        if chain := self._settings.http_tls_certificate:
            certificate = Certificate(chain, self._settings.http_tls_key)
            options |= {"certfile": str(chain), "ssl_context": lambda _, __: certificate.context()}
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        """Runs after the fork, so that no process shares another's connections or threads."""
        threading.Thread(target=warm_up, name="warm-up", daemon=True).start()
        return create_app(Archive(self._settings))
