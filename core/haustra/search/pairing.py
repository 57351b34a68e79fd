"""The matched keypoints of two frames, to draw."""

from dataclasses import dataclass

import cv2
import numpy as np

from haustra import matching
from haustra.archive import Archive
from haustra.catalog.headers import FrameRef
from haustra.search.query import Query, stored_query
from haustra.search.region import Region


@dataclass(frozen=True)
class Pairing:
    verified: bool
    """Whether the matches passed the geometric check. If not, they may all be chance."""
    points: list[list[float]]
    """[xa, ya, xb, yb] for each match, in each frame's own pixels."""
    outline: list[list[float]] | None
    """When verified: the first frame's four corners as [x, y] in the second's pixels."""


def pair(archive: Archive, a: FrameRef, b: FrameRef) -> Pairing:
    with archive.database.read() as connection:
        ours, theirs = stored_query(connection, a), stored_query(connection, b)
    return pair_queries(ours, theirs, zoom=False)


def pair_queries(ours: Query, theirs: Query, *, zoom: bool) -> Pairing:
    keypoints, tie = ours.features.keypoints, np.zeros(1, np.float32)
    [found] = matching.compare(keypoints, [theirs.features.keypoints], tie, zoom=zoom, paper=False)
    points = found.pairs.astype(np.float64).round(1).tolist()
    return Pairing(found.verified, points, outline(ours.extent, found))


def outline(region: Region, comparison: matching.Comparison) -> list[list[float]] | None:
    """Where a region of the query lies in the target, clockwise from its top left."""
    if comparison.transform is None:
        return None
    corners = np.array([[(0, 0), (1, 0), (1, 1), (0, 1)]], np.float64)
    corners = corners * (region.width, region.height) + (region.x, region.y)
    placed: list[list[float]] = (
        cv2.perspectiveTransform(corners, comparison.transform)[0].round(1).tolist()
    )
    return placed
