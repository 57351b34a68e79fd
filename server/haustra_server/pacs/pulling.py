"""Fetching what the archive lacks of one exam.

Nothing is noted of how far a pull has come. What a peer lists is compared with what is stored,
so a pull that was killed goes on where it stopped, and only stored objects count as fetched.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from haustra import audit, fetches
from haustra.archive import Archive
from haustra.fetches import Held
from haustra.threads import batches
from haustra_server.pacs.listing import RemoteExam, count
from haustra_server.pacs.modalities import NOTES, Modalities
from haustra_server.pacs.remote import Remote

_AT_ONCE = 100
_AT_ONCE_PACED = 8
"""A peer sends what a C-MOVE names at full speed, so only the pauses between requests pace it."""
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class Outcome:
    """Of one exam, in objects. All are 0 if it has no series that is wanted."""

    present: int = 0
    fetched: int = 0
    missing: int = 0
    size: int = 0
    """The bytes fetched."""
    deleted: bool = False
    """It was left alone, as one that was deleted here."""
    problem: str = ""


@dataclass(frozen=True)
class _Part:
    """A series, or the whole exam where the peer does not list all its series."""

    series_uid: str
    count: int | None
    objects: dict[str, str] = field(default_factory=dict)
    """The SOP class of each, by UID. Empty unless all are listed."""

    def here(self, held: dict[str, Held]) -> list[Held]:
        if self.objects:
            return [held[uid] for uid in self.objects if uid in held]
        return [one for one in held.values() if self.series_uid in ("", one.series_uid)]

    def lacks(self, held: dict[str, Held]) -> int | None:
        """None if the peer neither lists nor counts."""
        total = len(self.objects) or self.count
        return total and max(0, total - len(self.here(held)))

    def missing(self, held: dict[str, Held], problem: str) -> int:
        """After it was asked for. If that went well, what has no series here may be its own."""
        if not problem:
            own = Held(self.series_uid)
            held = {uid: one if one.series_uid else own for uid, one in held.items()}
        lacks = self.lacks(held)
        return bool(problem or not self.here(held)) if lacks is None else lacks


@dataclass(frozen=True)
class Puller:
    archive: Archive
    remote: Remote
    who: audit.Actor
    modalities: Modalities = field(default_factory=Modalities)
    rate: float | None = None
    """Bytes a second."""
    deleted_too: bool = False
    dry: bool = False

    def may_want(self, exam: RemoteExam) -> bool:
        return not exam.modalities or bool(self.modalities.among(exam.modalities))

    def pull(self, exam: RemoteExam) -> Outcome:
        database = self.archive.database
        if not self.may_want(exam):
            return Outcome()
        if not self.deleted_too and fetches.was_deleted(database, exam.uid):
            return Outcome(deleted=True)
        before = self._held(exam)
        parts = [*self._parts(exam, before)]
        present = sum(len(part.here(before)) for part in parts)
        wanted = [part for part in parts if part.lacks(before) != 0]
        if self.dry or not wanted:
            return Outcome(present, missing=sum(part.lacks(before) or 1 for part in wanted))

        fetches.expect(database, exam.uid, self.who, self.remote.peer.ae_title)
        problems = [self._fetch(exam, part, before) for part in wanted]
        after = self._held(exam)
        missing = sum(
            part.missing(after, problem) for part, problem in zip(wanted, problems, strict=True)
        )
        if not missing:
            fetches.arrived(database, exam.uid)
        silent = f"{self.remote.peer.ae_title} reported success, but they have not arrived"
        problem = next(filter(None, problems), silent) if missing else ""
        size = _gained(before, after)
        return Outcome(present, len(after.keys() - before), missing, size, problem=problem)

    def _held(self, exam: RemoteExam) -> dict[str, Held]:
        return fetches.held_objects(self.archive.database, exam.uid)

    def _parts(self, exam: RemoteExam, held: dict[str, Held]) -> Iterator[_Part]:
        keys = {"StudyInstanceUID": exam.uid}
        returned = ["SeriesInstanceUID", "Modality", "NumberOfSeriesRelatedInstances"]
        rows, cut = self.remote.find("SERIES", returned, keys)
        if cut or len(rows) < (exam.series or 1) or not all(r["SeriesInstanceUID"] for r in rows):
            yield _Part("", exam.objects)
            return
        wanted = self.modalities.among({row["Modality"].upper() for row in rows})
        # Notes come first, so that what they reject is never in an answer.
        for row in sorted(rows, key=lambda row: row["Modality"].upper() != NOTES):
            if row["Modality"].upper() in wanted:
                part = _Part(row["SeriesInstanceUID"], count(row["NumberOfSeriesRelatedInstances"]))
                # Equal counts prove nothing of objects that came from elsewhere.
                sources = [one.source for one in part.here(held)]
                whole = len(sources) == part.count and {*sources} == {self.remote.peer.ae_title}
                yield part if whole else self._listed(part, keys)

    def _listed(self, part: _Part, keys: dict[str, str]) -> _Part:
        of_series = keys | {"SeriesInstanceUID": part.series_uid}
        rows, cut = self.remote.find("IMAGE", ["SOPInstanceUID", "SOPClassUID"], of_series)
        objects = {row["SOPInstanceUID"]: row["SOPClassUID"] for row in rows}
        partial = cut or "" in objects or len(rows) < (part.count or 0)
        return part if partial else _Part(part.series_uid, part.count, objects)

    def _fetch(self, exam: RemoteExam, part: _Part, held: dict[str, Held]) -> str:
        """Returns the first problem, if there is any."""
        problems = [self._request(exam, part, uids) for uids in self._requests(part, held)]
        if any(problems):
            # Many a peer stops at the first object that it cannot send, and would do so each time.
            failures, held = 0, self._held(exam)
            for uid in part.objects:
                if uid not in held and failures < _FAILURES_IN_A_ROW:
                    failures = failures + 1 if self._request(exam, part, [uid]) else 0
        return next(filter(None, problems), "")

    def _request(self, exam: RemoteExam, part: _Part, uids: list[str]) -> str:
        began, stored = time.monotonic(), self._held(exam) if self.rate else {}
        problem = self.remote.retrieve(exam.uid, part.series_uid, uids, {*part.objects.values()})
        if self.rate:
            due = began + _gained(stored, self._held(exam)) / self.rate
            time.sleep(max(0, due - time.monotonic()))
        return problem

    def _requests(self, part: _Part, held: dict[str, Held]) -> list[list[str]]:
        """The objects that each names. One that names none asks for the whole part."""
        lacking = [uid for uid in part.objects if uid not in held]
        if len(lacking) == len(part.objects) and not (self.rate and lacking):
            return [[]]
        return batches(lacking, _AT_ONCE_PACED if self.rate else _AT_ONCE)


def _gained(before: dict[str, Held], after: dict[str, Held]) -> int:
    """In bytes."""
    return sum(after[uid].size for uid in after.keys() - before)
