"""The server's processes. Each imports only what it runs."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable

from haustra.archive import Archive
from haustra.logs import log_failure
from haustra.settings import Settings

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1.0
_HOUSEKEEPING_SECONDS = 5.0
_WEB_START_SECONDS = 4.0
_MISFILE_NICENESS = 19


def listener(settings: Settings, ready: Callable[[], None]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    from haustra_server.dimse.listener import Listener
    from haustra_server.pacs.runner import Runner

    archive = Archive(settings)
    with Listener(archive), Runner(archive):
        ready()
        threading.Thread(target=_warm_up_later, name="warm-up", daemon=True).start()
        signal.sigwait({signal.SIGTERM})
        # systemd and the supervisor each send one, and a second must not cut a C-STORE short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _warm_up_later() -> None:
    """The web server is starting too, and has the cores first."""
    time.sleep(_WEB_START_SECONDS)
    from haustra.search.warm_up import warm_up

    warm_up()


def web_server(settings: Settings, ready: Callable[[], None]) -> None:
    from haustra_server.web_server import WebServer

    WebServer(settings, ready).run()


def housekeeper(settings: Settings, ready: Callable[[], None]) -> None:
    """Keeps this host's index current, looks for misfiles, and clears up after killed processes."""
    ready()
    from haustra import export
    from haustra.jobs import feature_versions
    from haustra.search import query_images

    archive = Archive(settings)
    indexed = threading.Event()
    threading.Thread(target=_look_for_misfiles, args=(archive, indexed), daemon=True).start()
    threading.Thread(target=_run_housekeeping, args=(archive,), daemon=True).start()
    _attempt(lambda: archive.drop_earlier_indexes())
    while True:
        _attempt(archive.files.sweep)
        _attempt(lambda: query_images.sweep(archive))
        _attempt(lambda: export.sweep(archive))
        _attempt(lambda: archive.index.refresh())
        indexed.set()
        purging = _attempt(lambda: feature_versions.purge(archive.database))
        time.sleep(_UPKEEP_SECONDS / 5 if purging else _UPKEEP_SECONDS)


def _run_housekeeping(archive: Archive) -> None:
    from haustra_server.runtime.housekeeping import Housekeeping

    housekeeping = Housekeeping(archive)
    while True:
        _attempt(housekeeping.run_due_tasks)
        time.sleep(_HOUSEKEEPING_SECONDS)


def _look_for_misfiles(archive: Archive, indexed: threading.Event) -> None:
    # It starts after a refresh, so that searches seldom wait for this slow thread to catch up.
    indexed.wait()
    from haustra.misfiles.check import check_next

    os.nice(_MISFILE_NICENESS)  # On Linux, of this thread alone.
    while indexed.wait():
        if not _attempt(lambda: check_next(archive)):
            indexed.clear()


def _attempt(chore: Callable[[], object]) -> object:
    try:
        return chore()
    except Exception as error:
        log_failure(log, "Upkeep failed", error)
        return None
