"""The outline of an endoscope's image, which is convex and symmetric even where it is unlit."""

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.masks import bounding_box, dilate, erode, outlines, parts_edged_with

_CLEAR_EDGE = 14
"""Grey levels between tissue and border that show where the field truly ends."""


def main_body(lit: Bools) -> Bools:
    """The largest lit part, without text, logos and whatever else is thin or apart."""
    side = min(lit.shape) // 30 | 1
    solid = dilate(erode(lit, side), side)
    largest = np.zeros(lit.shape, np.uint8)
    cv2.drawContours(largest, sorted(outlines(solid), key=cv2.contourArea)[-1:], -1, 1, cv2.FILLED)
    return solid & largest.view(np.bool_)


def without_halo(body: Bools, contrast: U8) -> Bools:
    """Trim the faint ringing and colour bleed that compression leaves around a bright field."""
    faint = contrast < cv2.dilate(contrast, np.ones((15, 15), np.uint8)) // 4
    trimmed: Bools = body & ~(faint & ~erode(body, 15))
    return trimmed


def convex_hull(mask: Bools) -> Bools:
    hull = np.zeros(mask.shape, np.uint8)
    cv2.fillConvexPoly(hull, _hull_points(mask), 1)
    return hull.view(np.bool_)


def complete_outline(hull: Bools, contrast: U8, insets: Bools) -> Bools:
    """Restore what a lumen as dark as the border took from the edge of `hull`.

    `contrast` is each pixel's difference from the border. A piece that symmetry calls for is left
    out if the hull ends there in a clear edge, as it does in a frame that was cropped off centre.
    """
    missing = _symmetric_shape(hull) & ~hull & ~insets
    faded = ~beside_clear_tissue(hull, contrast)
    return hull | parts_edged_with(missing, missing & dilate(hull, 3), faded, 0.3)


def beside_clear_tissue(body: Bools, contrast: U8) -> Bools:
    """Pixels next to tissue that is plainly brighter than the border, and not just noisier."""
    return dilate(erode(body & (contrast > _CLEAR_EDGE), 3), 9)


def _symmetric_shape(hull: Bools) -> Bools:
    points = _hull_points(hull)
    (x, y), radius = cv2.minEnclosingCircle(points)
    offsets = points - np.array([x, y])
    on_circle = offsets[np.hypot(*offsets.T) > radius - 2]
    sectors = np.unique(np.arctan2(*on_circle.T) // np.radians(10))
    # An octagon's corners lie on a circle too, but in few directions.
    if len(sectors) >= 20:
        disc = np.zeros(hull.shape, np.uint8)
        cv2.circle(disc, (round(x), round(y)), int(radius), 1, cv2.FILLED)
        return disc.view(np.bool_)
    mirrored = hull.copy()
    box = mirrored[bounding_box(hull)]
    box |= box[::-1]
    box |= box[:, ::-1]
    return mirrored


def _hull_points(mask: Bools) -> cv2.typing.MatLike:
    return cv2.convexHull(np.concatenate(outlines(mask))).reshape(-1, 2)
