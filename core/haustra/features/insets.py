"""Find the rectangles that a tower, or an anonymiser, puts over the endoscope's image."""

from itertools import product

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.border import NOISE
from haustra.features.masks import (
    bounding_box,
    components,
    dilate,
    erode,
    largest_channel,
    parts_edged_with,
)
from haustra.features.outline import beside_clear_tissue, convex_hull


def find_insets(rgb: U8, body: Bools) -> Bools:
    """Mask the rectangles that cover part of `body`, the lit field of an (H, W, 3) frame."""
    insets = np.zeros_like(body)
    box = bounding_box(body)
    insets[box] = _corner_insets(rgb[box], body[box]) | _coloured_panels(rgb[box])
    return insets


def find_blackouts(field: Bools, body: Bools, contrast: U8) -> Bools:
    """Unlit parts of the field that, unlike a lumen, end in clear level and upright edges."""
    unlit = field & ~body & (contrast <= NOISE)
    edge = unlit & dilate(body, 5)
    # Noise in a dark lumen leaves square holes in the body, but with no clear edge.
    straight = dilate(erode(edge, 9, 1), 9, 1) | dilate(erode(edge, 1, 9), 1, 9)
    return parts_edged_with(unlit, edge, straight & beside_clear_tissue(body, contrast), 0.6)


def _corner_insets(rgb: U8, body: Bools) -> Bools:
    """Whatever an inset shows, two straight edges run from its inner corner out of the field."""
    horizontal = _steps(rgb, body)
    vertical = _steps(cv2.transpose(rgb), np.ascontiguousarray(body.T)).T
    near_body = dilate(body, 3)
    height, width = body.shape
    shortest = min(height, width) // 10
    insets = np.zeros_like(body)
    for down, across in product((1, -1), repeat=2):
        corner = (
            slice(None, height * 6 // 10 * down, down),
            slice(None, width * 6 // 10 * across, across),
        )
        seen = near_body[corner]
        support = np.minimum(
            _support(horizontal[corner], seen, 1, shortest),
            _support(vertical[corner], seen, 0, shortest),
        )
        for y, x in np.argwhere(support):
            insets[corner][: y + 1, : x + 1] = True
    return insets


def _steps(rgb: cv2.typing.MatLike, body: Bools) -> Bools:
    """Where the colour jumps from one row to the next, more sharply than a fold's does."""
    padded = cv2.copyMakeBorder(rgb, 3, 3, 0, 0, cv2.BORDER_REPLICATE)
    change = largest_channel(cv2.absdiff(padded[2:], padded[:-2]))
    beside = np.minimum(change[:-4], change[4:])
    jump = (change[2:-2] > 8) & (change[2:-2] // 4 > beside)
    steps: Bools = jump | (dilate(body, 1, 3) & ~erode(body, 1, 3))
    return steps


def _support(steps: Bools, seen: Bools, axis: int, shortest: int) -> Bools:
    """Whether a step runs nearly all the way from the start of `axis` to each pixel."""
    length = np.cumsum(seen, axis, np.int16)
    stepped = np.cumsum(steps & seen, axis, np.int16)
    supported: Bools = steps & (stepped >= shortest) & (5 * stepped >= 4 * length)
    return supported


def _coloured_panels(rgb: U8) -> Bools:
    """Rectangles of a green or blue that is purer than any dye: position guides and messages."""
    red, green, blue = cv2.split(rgb)
    vivid = np.asarray(cv2.subtract(cv2.max(green, blue), red) > 90)
    panels = np.zeros_like(vivid)
    if vivid.any():
        for x, y, width, height, area in components(vivid)[1]:
            box = slice(y, y + height), slice(x, x + width)
            if area > 0.005 * vivid.size and _fills_box(vivid[box]):
                panels[box] = True
    return panels


def _fills_box(part: Bools) -> bool:
    """A panel does, whatever is written on it; the blue sheath of an instrument does not."""
    return bool(convex_hull(part).mean() > 0.93)
