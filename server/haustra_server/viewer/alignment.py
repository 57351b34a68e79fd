"""How two frames lie on each other, for drawing."""

from dataclasses import dataclass

import cv2
import numpy as np

from haustra.archive import Archive
from haustra.arrays import F32
from haustra.catalog.headers import AnyFrame, FrameRef
from haustra.features.view import FieldOfView
from haustra.search.pairing import pair_queries
from haustra.search.parameters import Mode, Parameters
from haustra.search.query import frame_query

Corners = list[list[float]]

_CLOSE_UP = 0.65
"""A close-up covers less than this of its overview's area."""


@dataclass(frozen=True)
class Alignment:
    points: list[list[float]]
    """[xa, ya, xb, yb] for each match."""
    outlines: tuple[Corners | None, Corners | None]
    """If one frame is an overview: the close-up's field of view, in that frame's place."""


def align(archive: Archive, a: FrameRef, b: FrameRef, asked: Parameters) -> Alignment | None:
    """Check the pair as the search `asked` did, so that Compare agrees with the card.

    None unless the points pass the geometric check: chance matches would mislead. It raises if
    they could not be checked.
    """
    ours = frame_query(archive, AnyFrame(**vars(a)), asked.rectangle)
    theirs = frame_query(archive, AnyFrame(**vars(b)))
    zoom = asked.mode is Mode.ZOOM or (asked.mode is Mode.COMBINED and ours.region is not None)
    found = pair_queries(ours, theirs, zoom=zoom)
    points = np.array(found.points, np.float32)
    if not found.verified:
        found = pair_queries(theirs, ours, zoom=False)
        points = np.array([[xa, ya, xb, yb] for xb, yb, xa, ya in found.points], np.float32)
    if not found.verified:
        return None
    outlines = _outlines(points, _box(ours.features.field), _box(theirs.features.field))
    return Alignment(points.astype(float).round(1).tolist(), outlines)


def _box(field: FieldOfView) -> list[int]:
    height, width = field.mask.shape
    return [field.x, field.y, width, height]


def _outlines(points: F32, a: list[int], b: list[int]) -> tuple[Corners | None, Corners | None]:
    forward, _ = cv2.estimateAffine2D(points[:, :2].copy(), points[:, 2:].copy(), method=cv2.LMEDS)
    if forward is None:
        return None, None
    share = abs(np.linalg.det(forward[:, :2])) * a[2] * a[3] / (b[2] * b[3])
    return (
        _carried(b, cv2.invertAffineTransform(forward)) if share > 1 / _CLOSE_UP else None,
        _carried(a, forward) if share < _CLOSE_UP else None,
    )


def _carried(box: list[int], transform: cv2.typing.MatLike) -> Corners:
    corners = np.array([[(0, 0), (1, 0), (1, 1), (0, 1)]], float) * box[2:] + box[:2]
    placed: Corners = cv2.transform(corners, transform)[0].round(1).tolist()
    return placed
