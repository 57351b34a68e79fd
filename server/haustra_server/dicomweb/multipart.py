"""The objects in a request's body, each written to a spool as it arrives."""

from collections.abc import Callable, Iterator
from contextlib import closing

from flask import request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from werkzeug.exceptions import ClientDisconnected, UnsupportedMediaType

from haustra.errors import InvalidInputError, TooLargeError
from haustra.file_store import FileStore, Spool
from haustra_server.dicomweb import media

MOST_PARTS = 10_000
_CHUNK = 1 << 18


def read_objects(files: FileStore, take: Callable[[Spool], None]) -> None:
    """Call `take` with each whole object. A body that breaks off leaves nothing of its last."""
    name, parameters = media.parse(request.headers.get("Content-Type", ""))
    if name == media.DICOM:
        with closing(files.spool()) as spool:
            for chunk in _chunks():
                spool.write(chunk)
            take(spool)
    elif name == media.MULTIPART and parameters.get("type", media.DICOM).lower() == media.DICOM:
        with closing(_Parts(files, take)) as parts:
            parts.read(parameters.get("boundary", ""))
    else:
        raise UnsupportedMediaType(
            f'Send Part 10 files, as {media.MULTIPART}; type="{media.DICOM}"'
        )


def _chunks() -> Iterator[bytes]:
    received = 0
    while chunk := request.stream.read(_CHUNK):
        received += len(chunk)
        yield chunk
    if received < (request.content_length or 0):
        raise ClientDisconnected


class _Parts:
    """A part's headers are not needed: what is no Part 10 file fails as such."""

    def __init__(self, files: FileStore, take: Callable[[Spool], None]) -> None:
        self._files, self._take = files, take
        self._spool: Spool | None = None
        self._count, self._ended = 0, False

    def read(self, boundary: str) -> None:
        if not boundary:
            raise InvalidInputError("The Content-Type names no boundary")
        try:
            parser = MultipartParser(
                boundary.encode(),
                {
                    "on_headers_finished": self._begin,
                    "on_part_data": self._write,
                    "on_part_end": self._finish,
                    "on_end": self._end,
                },
            )
            for chunk in _chunks():
                parser.write(chunk)
        except FormParserError:
            raise InvalidInputError("The body is not valid multipart/related") from None
        if not self._ended:
            raise InvalidInputError("The body ends before its closing boundary")
        if not self._count:
            raise InvalidInputError("The body holds no object")

    def close(self) -> None:
        spool, self._spool = self._spool, None
        if spool:
            spool.close()

    def _begin(self) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise TooLargeError(f"A request holds at most {MOST_PARTS} objects")
        self._spool = self._files.spool()

    def _write(self, data: bytes, start: int, end: int) -> None:
        assert self._spool
        self._spool.write(memoryview(data)[start:end])

    def _finish(self) -> None:
        assert self._spool
        self._take(self._spool)
        self.close()

    def _end(self) -> None:
        self._ended = True
