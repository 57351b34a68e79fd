"""Find the rectangles that a tower, or an anonymiser, puts over the endoscope's image."""

from itertools import product

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.border import NOISE
from haustra.features.masks import (
    bounding_box,
    dilate,
    erode,
    largest_channel,
    part_boxes,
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
    seen = dilate(body, 3)
    horizontal = _steps(rgb, body) & seen
    vertical = _steps(cv2.transpose(rgb), np.ascontiguousarray(body.T)).T & seen
    height, width = (int(0.6 * side) for side in body.shape)
    shortest = max(8, min(body.shape) // 10)
    insets = np.zeros_like(body)
    for down, across in product((1, -1), repeat=2):
        corner = slice(None, height * down, down), slice(None, width * across, across)
        ends = _edge_ends(horizontal[corner], seen[corner], shortest)
        ends &= _edge_ends(vertical[corner].T, seen[corner].T, shortest).T
        for y, x in np.argwhere(ends):
            insets[corner][: y + 1, : x + 1] = True
    return insets


def _steps(rgb: cv2.typing.MatLike, body: Bools) -> Bools:
    """Where the colour jumps from one row to the next, more sharply than a fold's does."""
    padded = cv2.copyMakeBorder(rgb, 3, 3, 0, 0, cv2.BORDER_REPLICATE)
    change = largest_channel(cv2.absdiff(padded[2:], padded[:-2]))
    beside = np.minimum(change[:-4], change[4:])
    jump = (change[2:-2] > 6) & (change[2:-2] // 3 > beside)
    steps: Bools = jump | (dilate(body, 1, 3) & ~erode(body, 1, 3))
    return steps


def _edge_ends(steps: Bools, seen: Bools, shortest: int) -> Bools:
    """The pixels up to which `steps` fill most of what is `seen` of their row."""
    rows = np.count_nonzero(steps, axis=1) >= shortest
    length = np.cumsum(seen[rows], axis=1)
    stepped = np.cumsum(steps[rows], axis=1)
    ends = np.zeros(steps.shape, np.bool_)
    ends[rows] = steps[rows] & (stepped >= shortest) & (stepped >= 0.75 * length)
    return ends


def _coloured_panels(rgb: U8) -> Bools:
    """Rectangles of one vivid green or blue: position guides and messages."""
    red, green, blue = cv2.split(rgb)
    vivid = np.asarray(cv2.subtract(cv2.max(green, blue), red) > 90)
    panels = np.zeros_like(vivid)
    for x, y, width, height in part_boxes(vivid):
        box = slice(y, y + height), slice(x, x + width)
        if 0.005 < width * height / vivid.size < 0.3 and _is_panel(rgb[box], vivid[box]):
            panels[box] = True
    return panels


def _is_panel(rgb: U8, vivid: Bools) -> bool:
    """Dye and an instrument's blue sheath are shaded, and do not fill their bounding box."""
    colours = rgb[vivid]
    shading = np.median(np.abs(colours - np.median(colours, axis=0)), axis=0).max()
    return bool(shading < 16 and convex_hull(vivid).mean() > 0.93)
