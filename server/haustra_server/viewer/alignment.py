"""How two frames lie on each other, for drawing."""

from dataclasses import dataclass

import cv2
import numpy as np

from haustra.archive import Archive
from haustra.arrays import F32
from haustra.records import FrameRef
from haustra.search.pairing import pair
from haustra_server.viewer.sheets import Sheet

Corners = list[list[float]]

_CLOSE_UP = 0.65
"""A close-up covers less than this of its overview's area."""


@dataclass(frozen=True)
class Alignment:
    points: list[list[float]]
    """[xa, ya, xb, yb] for each match."""
    outlines: tuple[Corners | None, Corners | None]
    """If one frame is an overview: the close-up's field of view, in that frame's place."""


def align(
    archive: Archive, frames: tuple[FrameRef, FrameRef], sheets: tuple[Sheet, Sheet]
) -> Alignment | None:
    """None unless the points pass the geometric check: chance matches would mislead."""
    for step in 1, -1:
        found = pair(archive, *frames[::step])
        if found.verified and len(found.points) >= 4:
            points = np.roll(np.array(found.points, np.float32), 0 if step == 1 else 2, axis=1)
            return Alignment(points.astype(float).round(1).tolist(), _outlines(points, *sheets))
    return None


def _outlines(points: F32, a: Sheet, b: Sheet) -> tuple[Corners | None, Corners | None]:
    assert a.field and b.field
    forward, _ = cv2.estimateAffine2D(points[:, :2].copy(), points[:, 2:].copy(), method=cv2.LMEDS)
    if forward is None:
        return None, None
    share = abs(np.linalg.det(forward[:, :2])) * a.field[2] * a.field[3] / (b.field[2] * b.field[3])
    return (
        _carried(b.field, cv2.invertAffineTransform(forward)) if share > 1 / _CLOSE_UP else None,
        _carried(a.field, forward) if share < _CLOSE_UP else None,
    )


def _carried(box: list[int], transform: cv2.typing.MatLike) -> Corners:
    corners = np.array([[(0, 0), (1, 0), (1, 1), (0, 1)]], float) * box[2:] + box[:2]
    placed: Corners = cv2.transform(corners, transform)[0].round(1).tolist()
    return placed
