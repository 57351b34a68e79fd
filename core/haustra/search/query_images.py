"""Having a worker measure a query's picture.

The picture and its features pass through files in the data folder, never through the database,
and are removed as soon as the answer is read. `sweep` covers a server that died in between.
"""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import find_frame
from haustra.db.engine import Now
from haustra.db.schema import jobs
from haustra.errors import InvalidInputError, UnavailableError
from haustra.features.record import Features
from haustra.features.view import FieldOfView
from haustra.file_store import remove_older, written_atomically
from haustra.jobs import heartbeats
from haustra.jobs.completion import refuse_crashing_frames
from haustra.jobs.job_queue import Priority

WAIT_SECONDS = 45
_SWEEP_SECONDS = 50
_LOOK_SECONDS = 0.003
_CHECK_SECONDS = 0.25


@dataclass(frozen=True)
class StoredFrame:
    """A frame for the worker to decode from the file store."""

    sha256: str
    number: int


def measure(
    archive: Archive, version_id: int, picture: U8 | FrameRef, field: FieldOfView | None = None
) -> Features:
    """The features of an (H, W, 3) RGB picture or a stored frame, or of one `field` of it."""
    _require_worker(archive)
    token = secrets.token_hex(16)
    question, answer = _paths(archive, token)
    region = {} if field is None else {"corner": (field.x, field.y), "mask": field.mask}
    try:
        _save(question, {**_source(archive, picture), **region})
        with archive.database.write() as connection:
            job = {"version_id": version_id, "upload": token, "priority": Priority.QUERY}
            connection.execute(jobs.insert().values(queued_at=Now()), job)
        archive.waker.wake()
        try:
            _wait(archive, token, answer)
        except BaseException:
            with archive.database.write() as connection:
                connection.execute(jobs.delete().where(jobs.c.upload == token))
            raise
        with np.load(answer) as saved:
            return Features.from_row({name: _plain(value) for name, value in saved.items()})
    finally:
        question.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


def read_question(archive: Archive, token: str) -> tuple[U8 | StoredFrame, FieldOfView | None]:
    with np.load(_paths(archive, token)[0]) as saved:
        if "rgb" in saved:
            picture = saved["rgb"]
        else:
            picture = StoredFrame(saved["sha256"].item(), saved["number"].item())
        if "mask" not in saved:
            return picture, None
        x, y = saved["corner"].tolist()
        return picture, FieldOfView(x, y, saved["mask"])


def write_answer(archive: Archive, token: str, features: Features) -> None:
    row = {
        name: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        for name, value in features.to_row().items()
    }
    _save(_paths(archive, token)[1], row)


def sweep(archive: Archive) -> None:
    remove_older(_folder(archive), _SWEEP_SECONDS)
    stale = (jobs.c.upload > "") & (jobs.c.queued_at < Now() - _SWEEP_SECONDS)
    with archive.database.read() as connection:
        if not connection.scalar(sa.select(sa.exists().where(stale))):
            return
    with archive.database.write() as connection:
        connection.execute(jobs.delete().where(stale))


def _source(archive: Archive, picture: U8 | FrameRef) -> dict[str, Any]:
    if not isinstance(picture, FrameRef):
        return {"rgb": picture}
    with archive.database.read() as connection:
        instance = find_frame(connection, picture)
        refuse_crashing_frames(connection, instance.id, [picture.number])
    return {"sha256": instance.sha256, "number": picture.number}


def _wait(archive: Archive, token: str, answer: Path) -> None:
    began = checked = time.monotonic()
    while not answer.exists():
        time.sleep(_LOOK_SECONDS)
        if time.monotonic() - checked < _CHECK_SECONDS:
            continue
        checked = time.monotonic()
        if checked - began > WAIT_SECONDS:
            raise UnavailableError(f"No worker took the picture within {WAIT_SECONDS} seconds")
        _require_worker(archive)
        with archive.database.read() as connection:
            if error := connection.scalar(sa.select(jobs.c.error).where(jobs.c.upload == token)):
                raise InvalidInputError(error)


def _require_worker(archive: Archive) -> None:
    with archive.database.read() as connection:
        heartbeats.require_worker(connection, "a picture or a region")


def _save(path: Path, arrays: dict[str, Any]) -> None:
    with written_atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _plain(value: Any) -> Any:
    return value.tobytes() if value.ndim else value.item()


def _folder(archive: Archive) -> Path:
    return archive.settings.data / "queries"


def _paths(archive: Archive, token: str) -> tuple[Path, Path]:
    return _folder(archive) / f"{token}.picture", _folder(archive) / f"{token}.features"
