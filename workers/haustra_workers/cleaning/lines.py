"""Lines of writing, read off the two networks' maps. Lengths are in a sample's pixels."""

import cv2
import numpy as np

from haustra.arrays import F32, Bools
from haustra.features.masks import dilate, outlines

SEEN = 0.15
"""The stroke network's chance from which a mark is a line."""
_DETECTED = 0.3
"""The detector's, which is RapidOCR's own."""
TRACE = 0.05
"""Either network's chance to which a line is followed."""
_AGREED = 0.008
"""The product of the two chances from which a mark counts, though neither network is sure."""
_PLAIN = 0.7
"""The mean chance of a line that the detector alone must vouch for."""
_REACH = 61
"""The width around a line in which the detector's traces count."""


def find_lines(strokes: F32, cores: F32) -> Bools:
    """The lines' boxes, from the chances of the stroke network and of the detector."""
    seen = connected_to(strokes > TRACE, (strokes > SEEN) | (strokes * cores > _AGREED))
    # Among highlights, only the detector may see where a line goes on.
    going_on = dilate(seen, _REACH, 1) & dilate(cores > TRACE, 1, 5)
    return connected_to(seen | going_on, seen) | _detected_lines(cores)


def near_detected(cores: F32) -> Bools:
    """Where the detector agrees. The stroke network knows only mucosa, and may mark a face."""
    return dilate(cores > _DETECTED, 31, 21)


def _detected_lines(cores: F32) -> Bools:
    """The boxes of the lines that the detector is sure of, which may be large or at any angle."""
    boxes = np.zeros(cores.shape, np.uint8)
    marked = np.asarray(cores > _DETECTED)
    for outline in outlines(marked):
        centre, (width, height), angle = cv2.minAreaRect(outline)
        thickness, length = sorted([width + 1, height + 1])
        x, y, across, down = cv2.boundingRect(outline)
        box = np.s_[y : y + down, x : x + across]
        # The detector also outlines polyps, bubbles and highlights.
        if length >= max(14, 2 * thickness) and cores[box][marked[box]].mean() > _PLAIN:
            # A core is about half as high as its letters.
            size = width + 1.5 * thickness, height + 1.5 * thickness
            cv2.fillConvexPoly(boxes, cv2.boxPoints((centre, size, angle)).astype(np.int32), 1)
    return boxes.view(np.bool_)


def connected_to(mask: Bools, seeds: Bools) -> Bools:
    """The connected parts of `mask` that hold a seed."""
    count, numbered = cv2.connectedComponents(mask.view(np.uint8))
    labels = np.asarray(numbered, np.int32)
    seeded = np.zeros(count, np.bool_)
    seeded[labels[seeds & mask]] = True
    return seeded.take(labels)
