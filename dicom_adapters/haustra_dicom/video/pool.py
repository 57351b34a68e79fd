"""A process's open videos. A few are decoded at once, and the last stay open for a while.

So the next frame, segment or batch goes on where the last one stopped.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from haustra.errors import HaustraError
from haustra.file_store import cache_path
from haustra_dicom.video.decoding import Video

_AT_ONCE = threading.BoundedSemaphore(2)
_MOST_IDLE = 2
_IDLE_SECONDS = 20

_lock = threading.Lock()
_idle: dict[Video, tuple[object, threading.Timer]] = {}


@contextmanager
def borrowed(path: Path) -> Iterator[Video]:
    with _AT_ONCE:
        identity = _identity(path)
        with _lock:
            video = next((v for v, (its, _) in reversed(_idle.items()) if its == identity), None)
            if video:
                _idle.pop(video)[1].cancel()
        video = video or Video(path, cache_path(path, "timeline.npz"))
        try:
            yield video
        except BaseException as error:
            # A damaged frame leaves the decoder in good order.
            if isinstance(error, HaustraError) and video.is_counted:
                _put_back(video, identity)
            else:
                video.close()
            raise
        _put_back(video, identity)


def _identity(path: Path) -> object:
    """Differs once the file is deleted or replaced."""
    with suppress(OSError):
        found = path.stat()
        return path, found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _put_back(video: Video, identity: object) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _close, [video])
    timer.daemon = True
    with _lock:
        _idle[video] = identity, timer
        timer.start()
        surplus = list(_idle)[:-_MOST_IDLE]
    for each in surplus:
        _close(each)


def _close(video: Video) -> None:
    with _lock:
        if found := _idle.pop(video, None):
            found[1].cancel()
            video.close()
