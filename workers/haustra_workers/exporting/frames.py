"""The two passes over an export's pixels: all are surveyed for writing, then each is cleaned.

Depth, features and previews are computed here from the cleaned picture. None that the archive
stores is exported, because those saw the pixels that are now blanked.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cv2
import numpy as np
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog.lookup import FrameKey
from haustra.cleaning.findings import Cleaned, HeldBack
from haustra.db.schema import export_frames, instances
from haustra.errors import InvalidInputError, UnavailableError
from haustra.export.contact_sheets import preview
from haustra.export.entries import Entry, entries
from haustra.export.leases import Job
from haustra.export.staging import DiskFullError, Stage
from haustra.features.depth_map import in_frame
from haustra.features.image_files import encode_png
from haustra.logs import log_failure
from haustra_dicom.derived.deidentified import Identity, deidentified
from haustra_dicom.pixels.frames import read_frames
from haustra_workers.cleaning.cleaner import Cleaner
from haustra_workers.depth import DepthEstimator
from haustra_workers.exporting.pace import Pace
from haustra_workers.indexing.pipeline import complete, prepare

log = logging.getLogger(__name__)

UNREADABLE = "its stored file could not be read"
UNCHECKED = "it could not be checked for writing"


@dataclass(frozen=True)
class _Frame:
    key: FrameKey
    sha256: str
    entry: Entry | None = None
    """None for a frame that is only surveyed."""


@dataclass(frozen=True)
class Passes:
    archive: Archive
    job: Job
    stage: Stage
    cleaner: Cleaner
    estimator: DepthEstimator
    pace: Pace

    def survey(self, span: tuple[float, float]) -> None:
        """Frames whose findings the archive has kept are passed over."""
        start, end = span
        almost = start + 0.9 * (end - start)
        frames = self.pace.over(self._frames(), "Looking for writing", (start, almost))
        self._each((f for f in frames if self.cleaner.needs_survey(f.key)), self._survey)
        # A witness that proves to be held back casts no vote, so another has to take its place.
        tried: set[FrameKey] = set()
        while True:
            before = len(tried)
            frames = self.pace.over(self._frames(), "Looking for writing", (almost, end))
            self._each(self._witnesses(frames, tried), self._survey)
            if len(tried) == before:
                break
            almost = end

    def clean(self, span: tuple[float, float]) -> None:
        """Frames that an earlier attempt finished are passed over."""
        frames = self.pace.over(self._frames(), "Cleaning frames", span)
        left = (f for f in frames if f.entry and not f.entry.left_out)
        self._each((f for f in left if f.entry and not self.stage.has(f.entry.row)), self._clean)

    def _frames(self) -> Iterator[_Frame]:
        for entry in entries(self.archive.database, self.job.id, self.job.project.pseudonyms):
            yield _Frame(FrameKey(entry.instance_id, entry.facts.frame_number), entry.sha256, entry)

    def _witnesses(self, frames: Iterable[_Frame], tried: set[FrameKey]) -> Iterator[_Frame]:
        """The archive's other frames that fill up the pools of these. It adds them to `tried`."""
        for _, of_study in groupby(frames, lambda frame: frame.entry and frame.entry.study_id):
            wanted = {key for f in of_study for key in self.cleaner.witnesses(f.key)}
            for key in sorted(wanted - tried):
                tried.add(key)
                with self.archive.database.read() as connection:
                    stored = sa.select(instances.c.sha256).filter_by(id=key.instance_id)
                    sha256 = connection.scalar(stored)
                if sha256:
                    yield _Frame(key, sha256)

    def _survey(self, frame: _Frame, rgb: U8) -> None:
        self.cleaner.survey(frame.key, rgb)

    def _each(self, frames: Iterable[_Frame], task: Callable[[_Frame, U8], None]) -> None:
        """Decode in this thread and work in others, with only a few frames in memory."""
        threads = cv2.getNumberOfCPUs()
        running: deque[Future[None]] = deque()
        with ThreadPoolExecutor(threads, "export") as pool:
            for _, of_object in groupby(frames, lambda frame: frame.sha256):
                for frame, rgb in self._decoded(list(of_object)):
                    self.pace.check()
                    self.pace.give_way()
                    running.append(pool.submit(self._guarded, task, frame, rgb))
                    if len(running) > threads:
                        running.popleft().result()
            for future in running:
                future.result()

    def _decoded(self, frames: Sequence[_Frame]) -> Iterator[tuple[_Frame, U8]]:
        """Frames of one object. One that cannot be read is left out, and the rest go on."""
        left = deque(frames)
        while left:
            try:
                path = self.archive.files.path(left[0].sha256)
                for rgb in read_frames(path, [frame.key.number for frame in left]):
                    yield left.popleft(), rgb
            except (InvalidInputError, FileNotFoundError):
                self.archive.require_folder()
                self._leave_out(left.popleft(), UNREADABLE)

    def _guarded(self, task: Callable[[_Frame, U8], None], frame: _Frame, rgb: U8) -> None:
        try:
            task(frame, rgb)
        except (OSError, MemoryError, DiskFullError, UnavailableError):
            raise  # No fault of this frame's.
        except Exception as error:
            log_failure(log, f"A frame of object {frame.sha256} is held back", error)
            self._leave_out(frame, UNCHECKED)

    def _clean(self, frame: _Frame, rgb: U8) -> None:
        assert frame.entry
        cleaned = self.cleaner.clean(frame.key, rgb)
        if isinstance(cleaned, HeldBack):
            self._leave_out(frame, cleaned.value)
            if self.job.awaits_review:  # An admin may restore it.
                cleaned = self.cleaner.clean(frame.key, rgb, restored=True)
        if isinstance(cleaned, HeldBack):
            return
        if self.job.awaits_review:
            # Before the picture is stored, so that a crash cannot hide a frame from the review.
            with self.archive.database.write() as connection:
                row = export_frames.update().filter_by(id=frame.entry.row)
                connection.execute(row.values(doubt=float(cleaned.doubt)))
        values, files = derive(cleaned, self.estimator)
        if self.job.dicom:
            source = self.archive.files.path(frame.sha256)
            files["dicom"] = deidentified(cleaned.rgb, self._identity(frame.entry), source)
        self.stage.put(frame.entry.row, values, files)

    def _identity(self, entry: Entry) -> Identity:
        facts, uid = entry.facts, self.job.project.pseudonyms.uid
        return Identity(
            patient=facts.patient_id,
            study_uid=uid("study", facts.exam_id),
            series_uid=uid("series", facts.exam_id, entry.device),
            instance_uid=uid("instance", facts.exam_id, facts.frame_id),
            day=facts.date,
            age=facts.age,
            sex=facts.sex or "",
            device=entry.device,
            series_number=1,
            instance_number=facts.position,
        )

    def _leave_out(self, frame: _Frame, reason: str) -> None:
        if frame.entry:
            with self.archive.database.write() as connection:
                row = export_frames.update().filter_by(id=frame.entry.row, left_out=None)
                connection.execute(row.values(left_out=reason))


def derive(cleaned: Cleaned, estimator: DepthEstimator) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A cleaned frame's values and files, as `Stage.put` takes them."""
    [found] = complete([prepare(cleaned.rgb, estimator, cleaned.field)], estimator)
    files = {
        "image": encode_png(cleaned.rgb),
        "mask": encode_png(cleaned.mask.view(np.uint8) * np.uint8(255)),
        "depth": encode_png(in_frame(found.depth_map, found.field, found.height, found.width)),
    }
    values = found.to_row() | {
        "left": int(cleaned.x),
        "top": int(cleaned.y),
        "tissue_kept": float(cleaned.kept),
        "preview": preview(cleaned.rgb),
        "picture": int.from_bytes(hashlib.sha256(files["image"]).digest()[:8]),
    }
    return values, files
