"""Listing a peer's studies in full, although it may cap the answers to a query, even silently."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from string import digits
from typing import Self

from haustra.catalog.headers import Patient
from haustra.errors import UnavailableError
from haustra_dicom.encoding import values
from haustra_server.pacs.remote import Remote

_DAY = 86400
_RETURNED = """
    StudyInstanceUID StudyDate StudyTime ModalitiesInStudy NumberOfStudyRelatedSeries
    NumberOfStudyRelatedInstances PatientID IssuerOfPatientID PatientName PatientBirthDate
"""


@dataclass(frozen=True, slots=True)
class RemoteStudy:
    uid: str
    date: str
    time: str
    patient: Patient
    modalities: frozenset[str]
    """Empty, like the counts, if the peer does not tell."""
    series: int | None
    objects: int | None


@dataclass(frozen=True)
class Window:
    """Whole days, or the seconds from `start` to `end` of one."""

    first: date
    last: date
    start: int = 0
    end: int = _DAY

    @property
    def whole_days(self) -> bool:
        return (self.start, self.end) == (0, _DAY)

    def keys(self) -> dict[str, str]:
        dates = {"StudyDate": f"{self.first:%Y%m%d}-{self.last:%Y%m%d}"}
        times = f"{_clock(self.start)}-{_clock(self.end)}"
        return dates if self.whole_days else dates | {"StudyTime": times}

    def holds(self, study: RemoteStudy) -> bool:
        """A study without a date may match any range, and is in none."""
        return f"{self.first:%Y%m%d}" <= study.date <= f"{self.last:%Y%m%d}"

    def halves(self, studies: Iterable[RemoteStudy]) -> list[Self]:
        """Cut so that some of the studies fall on either side, where their days allow it."""
        if self.first < self.last:
            days = {date.fromisoformat(study.date) for study in studies if self.holds(study)}
            low, high = (min(days), max(days)) if len(days) > 1 else (self.first, self.last)
            middle = low + (high - low) // 2
            return [replace(self, last=middle), replace(self, first=middle + timedelta(1))]
        # They share a second, so that no fraction of it, and no spelling, falls between them.
        second = (self.start + self.end) // 2
        parts = [replace(self, end=second), replace(self, start=second)]
        return parts if second > self.start else []

    def pieces(self, days: int) -> list[Self]:
        """Newest first."""
        lasts = (
            self.last - timedelta(n) for n in range(0, (self.last - self.first).days + 1, days)
        )
        return [
            replace(self, first=max(self.first, last - timedelta(days - 1)), last=last)
            for last in lasts
        ]


def _clock(second: int) -> str:
    """Empty at midnight, which leaves the range open."""
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}" if second % _DAY else ""


@dataclass(frozen=True)
class _Reply:
    window: Window
    exams: frozenset[RemoteStudy]
    count: int
    cut: str


class Listing:
    """A cap is at least the longest reply so far, so any shorter reply is whole.

    A reply that is as long, or that the peer says it cut, is asked for again in halves.
    """

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._longest = 0
        self._cap: int | None = None
        self._unsure: list[_Reply] = []
        self.undated: set[str] = set()
        """The UIDs of studies without a date, which some peers give for any range."""

    def exams(self, window: Window, **keys: str) -> list[RemoteStudy]:
        found = self._complete(self._ask(window, keys), keys)
        self.undated |= {study.uid for study in found if not study.date}
        return [*filter(window.holds, found)]

    @property
    def gaps(self) -> list[str]:
        """Where studies may be unlisted, in words."""
        capped = (r for r in self._unsure if r.cut or r.count == self._cap == self._longest)
        return [
            *dict.fromkeys(
                f"{self._remote.peer.ae_title} gives only {reply.count} answers to a query, and "
                f"may have more exams {_when(reply.window)} that no narrower query tells apart"
                for reply in capped
            )
        ]

    def _complete(self, reply: _Reply, keys: dict[str, str]) -> frozenset[RemoteStudy]:
        if not reply.cut and (reply.count < self._longest or reply.count < 2):
            return reply.exams
        window = reply.window
        halves = [self._ask(half, keys) for half in window.halves(reply.exams)]
        if not reply.count and not halves:  # It is not the number of answers that it minds.
            raise UnavailableError(reply.cut)
        stuck = bool(reply.count) and all(half.exams == reply.exams for half in halves)
        found = reply.exams.union(*(self._complete(half, keys) for half in halves if not stuck))
        one_day = window.first == window.last and window.whole_days
        if stuck or (one_day and not all(study.time for study in reply.exams)):
            self._unsure.append(reply)
            # Not every ID ends in a digit, so this shows a cap and mends much, but proves nothing.
            for digit in "" if "PatientID" in keys else digits:
                found |= self._ask(window, keys | {"PatientID": f"*{digit}"}).exams
        if len(found) > reply.count:
            self._cap = max(self._cap or 0, reply.count)
        return found

    def _ask(self, window: Window, keys: dict[str, str]) -> _Reply:
        rows, cut = self._remote.find("STUDY", _RETURNED.split(), keys | window.keys())
        self._longest = max(self._longest, len(rows))
        issuer = self._remote.peer.issuer
        studies = frozenset(_study(row, issuer) for row in rows if row["StudyInstanceUID"])
        return _Reply(window, studies, len(rows), cut)


def owners_of(remote: Remote, study: RemoteStudy) -> set[Patient]:
    """Everyone under whom the peer files this UID, and so whose objects a retrieval brings."""
    rows, cut = remote.find("STUDY", _RETURNED.split(), {"StudyInstanceUID": study.uid})
    if cut:
        raise UnavailableError(cut)
    return {study.patient, *(_study(row, remote.peer.issuer).patient for row in rows)}


def newest_first(studies: Iterable[RemoteStudy]) -> list[RemoteStudy]:
    """One for each UID."""
    found = {study.uid: study for study in studies}
    return sorted(
        found.values(), key=lambda study: (study.date, study.time, study.uid), reverse=True
    )


def _when(window: Window) -> str:
    one_day = window.first == window.last
    return f"on {window.first}" if one_day else f"from {window.first} to {window.last}"


def _study(row: dict[str, str], issuer: str) -> RemoteStudy:
    born = values.date(row["PatientBirthDate"])
    return RemoteStudy(
        row["StudyInstanceUID"],
        values.date(row["StudyDate"]),
        values.time(row["StudyTime"]),
        Patient(row["IssuerOfPatientID"] or issuer, row["PatientID"], row["PatientName"], born, ""),
        frozenset(filter(None, row["ModalitiesInStudy"].upper().split("\\"))),
        count(row["NumberOfStudyRelatedSeries"]),
        count(row["NumberOfStudyRelatedInstances"]),
    )


def count(text: str) -> int | None:
    """Some peers answer 0 for a count that they do not keep."""
    return (text.isdecimal() and int(text)) or None
