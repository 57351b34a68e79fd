"""The server's processes. Each imports only what it runs."""

import logging
import signal
import threading
import time
from collections.abc import Callable

from haustra.archive import Archive
from haustra.logs import log_failure
from haustra.settings import Settings

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1.0


def listener(settings: Settings, ready: Callable[[], None]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    from haustra.search.warm_up import warm_up
    from haustra_server.dimse.listener import Listener

    server = Listener(Archive(settings)).start()
    ready()
    threading.Thread(target=warm_up, name="warm-up", daemon=True).start()
    signal.sigwait({signal.SIGTERM})
    server.ae.shutdown()


def web_server(settings: Settings, ready: Callable[[], None]) -> None:
    from haustra_server.web.server import WebServer

    WebServer(settings, ready).run()


def keeper(settings: Settings, ready: Callable[[], None]) -> None:
    """Keeps this host's index current, and clears away what killed processes left."""
    ready()
    from haustra import uploads

    archive = Archive(settings)
    while True:
        for chore in (
            archive.files.sweep,
            lambda: uploads.sweep(archive),
            lambda: archive.index.refresh(),
        ):
            try:
                chore()
            except Exception as error:
                log_failure(log, "Upkeep failed", error)
        time.sleep(_UPKEEP_SECONDS)
