"""Fetching what the archive lacks of one study.

Nothing is noted of how far a pull has come. What a peer lists is compared with what is stored,
so a pull that was killed goes on where it stopped, and only stored objects count as fetched.

A study that the peer has refiled under another patient is lacking too. Its objects then arrive
with UIDs that are taken, and so go to the review as conflicts.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.batching import batches
from haustra.catalog.headers import Patient
from haustra.lifecycle import uid_conflicts
from haustra.pacs import prefetch
from haustra.pacs.prefetch import Held
from haustra_server.pacs.listing import RemoteStudy, count, owners_of
from haustra_server.pacs.modalities import NOTES, Modalities
from haustra_server.pacs.remote import Remote

_AT_ONCE = 100
_AT_ONCE_PACED = 8
"""A peer sends what a C-MOVE names at full speed, so only the pauses between requests pace it."""
_FAILURES_IN_A_ROW = 5
_ANYONE = Patient("", "", "", "", "")

_ListHeld = Callable[[], dict[str, Held]]
"""Looks up what is here of a study by now."""


@dataclass(frozen=True)
class PullOutcome:
    """Of one study, in objects. All are 0 if it has no series that is wanted."""

    present: int = 0
    fetched: int = 0
    missing: int = 0
    size: int = 0
    """The bytes fetched."""
    deleted: bool = False
    """It was left alone, as one that was deleted here."""
    disputed: bool = False
    """The review shows it under two patients."""
    problem: str = ""

    @property
    def was_here(self) -> bool:
        return bool(self.present) and not (self.fetched or self.missing or self.disputed)


@dataclass(frozen=True)
class _Part:
    """A series, or the whole study where the peer does not list all its series."""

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
    who: audit_log.Actor
    modalities: Modalities = field(default_factory=Modalities)
    rate: float | None = None
    """Bytes a second."""
    deleted_too: bool = False
    dry: bool = False

    def may_want(self, study: RemoteStudy) -> bool:
        return not study.modalities or bool(self.modalities.among(study.modalities))

    def pull(self, study: RemoteStudy) -> PullOutcome:
        if not self.may_want(study):
            return PullOutcome()
        outcome = self._complete(study, owners_of(self.remote, study))
        return replace(
            outcome, disputed=uid_conflicts.is_disputed(self.archive.database, study.uid)
        )

    def _complete(self, study: RemoteStudy, owners: set[Patient]) -> PullOutcome:
        database = self.archive.database

        def held() -> dict[str, Held]:
            return prefetch.held_objects(database, study.uid, owners)

        # A peer may keep the old copy beside a refiled one, and its list of UIDs shows only one.
        is_known = all(prefetch.is_filed_under(database, study.uid, owner) for owner in owners)
        before = prefetch.held_objects(database, study.uid, owners if is_known else [])
        parts = [*self._parts(study, before)]
        present = sum(len(part.here(before)) for part in parts)
        wanted = [part for part in parts if part.lacks(before) != 0]
        if wanted and not self.deleted_too and prefetch.was_deleted(database, study.uid):
            return PullOutcome(deleted=True)
        if self.dry or not wanted:
            return PullOutcome(present, missing=sum(part.lacks(before) or 1 for part in wanted))

        prefetch.expect(database, study.uid, self.who, self.remote.peer.ae_title)
        problems = [self._fetch(study, part, before, held) for part in wanted]
        after = held()
        missing = sum(
            part.missing(after, problem) for part, problem in zip(wanted, problems, strict=True)
        )
        if not missing:
            prefetch.arrived(database, study.uid)
        problem = (next(filter(None, problems), "") or self._silence(study)) if missing else ""
        size = _gained(before, after)
        return PullOutcome(present, len(after.keys() - before), missing, size, problem=problem)

    def _silence(self, study: RemoteStudy) -> str:
        """Why objects are missing although the peer reported no failure."""
        database, peer = self.archive.database, self.remote.peer.ae_title
        is_here = prefetch.is_filed_under(database, study.uid, _ANYONE)
        if is_here and not prefetch.is_filed_under(database, study.uid, study.patient):
            return (
                f"{peer} lists this exam under another patient or issuer than it has here, and "
                "has sent no such copy. If the list is right, move the exam or correct the patient"
            )
        return f"{peer} reported success, but they have not arrived"

    def _parts(self, study: RemoteStudy, held: dict[str, Held]) -> Iterator[_Part]:
        keys = {"StudyInstanceUID": study.uid}
        returned = ["SeriesInstanceUID", "Modality", "NumberOfSeriesRelatedInstances"]
        rows, cut = self.remote.find("SERIES", returned, keys)
        if cut or len(rows) < (study.series or 1) or not all(r["SeriesInstanceUID"] for r in rows):
            yield _Part("", study.objects)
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

    def _fetch(
        self, study: RemoteStudy, part: _Part, before: dict[str, Held], held: _ListHeld
    ) -> str:
        """Returns the first problem, if there is any."""
        problems = [self._request(study, part, uids, held) for uids in self._requests(part, before)]
        if any(problems):
            # Many a peer stops at the first object that it cannot send, and would do so each time.
            failures, here = 0, held()
            for uid in part.objects:
                if uid not in here and failures < _FAILURES_IN_A_ROW:
                    failures = failures + 1 if self._request(study, part, [uid], held) else 0
        return next(filter(None, problems), "")

    def _request(self, study: RemoteStudy, part: _Part, uids: list[str], held: _ListHeld) -> str:
        began, stored = time.monotonic(), held() if self.rate else {}
        problem = self.remote.retrieve(study.uid, part.series_uid, uids, {*part.objects.values()})
        if self.rate:
            due = began + _gained(stored, held()) / self.rate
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
