"""Running the server's parts as processes, and starting again any that dies."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait

from haustra.errors import UnavailableError
from haustra.logs import configure_logging, log_failure, log_uncaught_errors
from haustra.settings import Settings

log = logging.getLogger(__name__)

Part = Callable[[Settings, Callable[[], None]], None]
"""Runs until SIGTERM. It calls its second argument when ready, which returns in its turn."""

_RESTART_SECONDS = 1.0
_STOP_SECONDS = 20

# Not forked: a part loads only what it needs, and CUDA does not survive a fork.
_SPAWN = multiprocessing.get_context("spawn")


class _Child:
    def __init__(self, part: Part, settings: Settings) -> None:
        self.part, self.started = part, time.monotonic()
        self._ready, signal_end = _SPAWN.Pipe(duplex=False)
        gate, self._gate = _SPAWN.Pipe(duplex=False)
        self.process = _SPAWN.Process(
            target=_run, args=(part, settings, signal_end, gate), name=part.__name__
        )
        self.process.start()
        signal_end.close()
        gate.close()

    def let_serve(self) -> None:
        self._gate.close()

    def await_ready(self) -> None:
        try:
            self._ready.recv()
        except EOFError:
            raise UnavailableError(f"The {self.process.name} did not start; see above") from None

    def kill(self) -> None:
        """End the part with any processes of its own, which would hold on to its port."""
        assert self.process.pid
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._children: list[_Child] = []

    @contextmanager
    def running(self, *parts: Part) -> Iterator[None]:
        """All load at once, but each part serves after the one before. SIGTERM ends the block."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self._children.extend(_Child(part, self._settings) for part in parts)
            for child in self._children:
                child.let_serve()
                child.await_ready()
            yield
        except KeyboardInterrupt:
            log.info("Stopping")
        finally:
            self._stop()

    def watch(self) -> None:
        while True:
            # With a time limit, since a part's own children may keep its sentinel open.
            wait([child.process.sentinel for child in self._children], _RESTART_SECONDS)
            for position, child in enumerate(self._children):
                if (code := child.process.exitcode) is not None:
                    log.error(
                        "The %s ended with status %d; starting it again", child.process.name, code
                    )
                    child.kill()
                    time.sleep(max(0, child.started + _RESTART_SECONDS - time.monotonic()))
                    self._children[position] = _Child(child.part, self._settings)
                    self._children[position].let_serve()

    def _stop(self) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
        for child in self._children:
            child.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for child in self._children:
            child.process.join(max(0, deadline - time.monotonic()))
            child.kill()


def _run(part: Part, settings: Settings, ready: Connection, gate: Connection) -> None:
    os.setpgrp()  # Ctrl-C is for the supervisor, which stops the parts in good order.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    configure_logging(settings)
    log_uncaught_errors()
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def announce() -> None:
        gate.poll(None)
        with suppress(OSError):
            ready.send(True)

    try:
        part(settings, announce)
    except Exception as error:  # multiprocessing would print it, message and all.
        log_failure(log, f"The {part.__name__} failed", error)
        raise SystemExit(1) from None


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)
