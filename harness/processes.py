import os
import socket
import time
from contextlib import suppress
from itertools import count

import psutil

# All lie below the ports that Linux gives to clients.
_FIRST_PORT, _RANGES, _PORTS_EACH = 12_000, 23, 900
_turns = count()


def free_port():
    """From this process's own range, so that no one else is given it while its server is down."""
    first = _FIRST_PORT + os.getpid() % _RANGES * _PORTS_EACH
    while True:
        port = first + next(_turns) % _PORTS_EACH
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, what, seconds=240, pause=0.05):
    """Return the condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)
    return value
