"""An export's own search index, made from its cleaned frames and nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from types import SimpleNamespace
from typing import Any

import numpy as np
import sqlalchemy as sa

from haustra import matching
from haustra.errors import GoneError
from haustra.export.entries import Entry
from haustra.export.splits import Split
from haustra.export.staging import Stage
from haustra.features.record import Features
from haustra.index.rows import DTYPES, as_columns
from haustra.index.table import Columns, Table, TableState
from haustra.scan.top_k import Candidates
from haustra.search.gallery import Gallery

DUPLICATE = "it is a verified duplicate of a frame in another split"

_OWN: dict[str, np.dtype[Any]] = {
    "split": np.dtype(np.uint8),
    "known": np.dtype(np.bool_),
    "picture": np.dtype(np.uint64),
}
_ROWS_AT_ONCE = 128
_COMPARED = 24


class Frames:
    """The column `feature` holds rows of `export_frames`."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._table = Table(stage.index, DTYPES | _OWN)

    def build(self, entries: Iterable[Entry]) -> None:
        state, patients, studies = self._table.create(), _Numbers(), _Numbers()
        kept = (entry for entry in entries if not entry.left_out)
        while batch := list(islice(kept, _ROWS_AT_ONCE)):
            rows = [self._row(entry, patients, studies) for entry in batch]
            own = {name: np.array([vars(r)[name] for r in rows], _OWN[name]) for name in _OWN}
            state = self._table.append(state, {**as_columns(rows), **own})
        self._table.commit(state)

    @property
    def columns(self) -> Columns:
        return self._table.columns(self._state())

    def gallery(self, candidates: Candidates) -> Gallery:
        return Gallery(self.columns, candidates, self._read)

    def features(self, frame: int) -> Features:
        return Features.from_row(self._stage.values(frame))

    def originals(self) -> Iterator[tuple[int, int | None]]:
        """Each frame, with a frame of another split that it repeats, if any.

        Repeats leave the index. The copy that the project has exported before stays, so that no
        picture changes sides. Otherwise training goes before validation, and that before test.
        """
        state, columns = self._state(), self.columns
        splits, known = columns["split"].copy(), columns["known"].copy()
        for split, old in product(range(len(Split)), (True, False)):
            staying = (splits < split) | ((splits > split) & known & (not old))
            gallery = self.gallery(Candidates(staying & (columns["standing"] > 0)))
            for row in np.flatnonzero((splits == split) & (known == old)).tolist():
                frame, original = int(columns["feature"][row]), self._original(gallery, row)
                if original is not None:
                    self._table.erase(state, np.array([row]))
                yield frame, original
        self._table.commit(state)

    def _original(self, gallery: Gallery, row: int) -> int | None:
        columns, allowed = gallery.columns, gallery.candidates.allowed
        if not allowed.any():
            return None
        # A picture with too few keypoints to verify still equals its exact copy.
        copies = np.flatnonzero(allowed & (columns["picture"] == columns["picture"][row]))
        if len(copies):
            return int(columns["feature"][copies[0]])
        ours = self.features(int(columns["feature"][row]))
        rows, scores = matching.shortlist(
            ours.colour,
            columns,
            gallery.candidates,
            _COMPARED,
            zoom=False,
            paper=False,
            keypoints=ours.keypoints,
            load=gallery.colours,
        )
        theirs = gallery.keypoints(rows)
        compared = matching.compare(ours.keypoints, theirs, scores, zoom=False, paper=False)
        same = (other for other, found in zip(rows, compared, strict=True) if found.verified)
        return next((int(columns["feature"][other]) for other in same), None)

    def _row(self, entry: Entry, patients: "_Numbers", studies: "_Numbers") -> SimpleNamespace:
        facts = entry.facts
        return SimpleNamespace(
            **self._stage.values(entry.row),
            id=entry.row,
            known=entry.known,
            outside_body=False,
            patient_id=patients.of(facts.patient_id),
            study_id=studies.of(facts.exam_id),
            date=f"{facts.date:%Y%m%d}" if facts.date else "",
            time="",
            device=facts.device or "",
            procedure=facts.procedure or "",
            split=list(Split).index(Split(facts.split)),
        )

    def _read(self, column: sa.ColumnElement[bytes], frames: Sequence[int]) -> dict[int, bytes]:
        return {frame: self._stage.values(frame)[str(column.key)] for frame in frames}

    def _state(self) -> TableState:
        if state := self._table.state():
            return state
        raise GoneError("The export's search index is gone, or is of another release")


class _Numbers:
    """Numbers names that come in runs."""

    def __init__(self) -> None:
        self._last, self._number = "", 0

    def of(self, name: str) -> int:
        self._number += name != self._last
        self._last = name
        return self._number
