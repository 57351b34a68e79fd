"""The archive as a ranking sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from haustra.arrays import I64
from haustra.db.schema import features
from haustra.features.colour import Colour
from haustra.features.keypoints import Keypoints
from haustra.index.table import Columns
from haustra.scan.top_k import Candidates


class StaleIndexError(Exception):
    """A frame was deleted while the search ran."""


@dataclass(frozen=True, eq=False)
class Gallery:
    columns: Columns
    candidates: Candidates
    read_blobs: Callable[[sa.ColumnElement[bytes], Sequence[int]], dict[int, bytes]]

    def colours(self, rows: I64) -> Sequence[Colour]:
        return [Colour.from_bytes(blob) for blob in self._read(features.c.colour, rows)]

    def keypoints(self, rows: I64) -> Sequence[Keypoints]:
        return [Keypoints.from_bytes(blob) for blob in self._read(features.c.keypoints, rows)]

    def _read(self, column: sa.ColumnElement[bytes], rows: I64) -> list[bytes]:
        ids = self.columns["feature"][rows].tolist()
        found = self.read_blobs(column, ids)
        if len(found) < len(ids):
            raise StaleIndexError
        return [found[id_] for id_ in ids]
