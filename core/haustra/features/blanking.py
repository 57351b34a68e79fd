"""A frame as it may be shown beside another patient's exam: its tissue, and nothing written.

For features, a missed word costs little and lost tissue much. Here it is the other way round.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.masks import dilate, erode, largest_channel, part_boxes, resize_mask
from haustra.features.view import FieldOfView, resize

_ROWS = 540
"""Writing is sought in a sample of this height, to which the sizes below refer."""
_STROKE = 9
_FAINT, _BOLD = 28, 80
"""Contrasts with the surroundings, in the channel where they are greatest."""
_LETTER_HEIGHTS = range(6, 34)
_MOST_LETTERS = 1500
_LEAST_SHARED = 0.85


def blanked(rgb: U8, field: FieldOfView, others: Iterable[FieldOfView] = ()) -> U8:
    """The field's bounding box of an (H, W, 3) frame, black wherever there may be an overlay.

    `others` are the fields of frames with the same size and exam. An overlay keeps its place, so
    what any of them masks is blanked too.
    """
    box, mask = rgb[field.window], field.mask.copy()
    for other in others:
        tissue = np.zeros(rgb.shape[:2], np.bool_)
        tissue[other.window] = other.mask
        shared = tissue[field.window] & field.mask
        # A field that differs by more has another layout, or was found in a dark frame.
        if shared.sum() >= _LEAST_SHARED * field.mask.sum():
            mask &= shared
    width = min(max(1, round(mask.shape[1] * _ROWS / len(mask))), 4 * _ROWS)
    mask &= ~resize_mask(_writing(resize(box, width, _ROWS)), *mask.shape)
    return box * erode(mask, len(mask) // 120 | 1)[..., None]


def _writing(rgb: U8) -> Bools:
    """Lines of thin marks, light or dark and of any colour, anywhere in the picture."""
    kernel = np.ones((_STROKE, _STROKE), np.uint8)
    found = np.zeros(rgb.shape[:2], np.bool_)
    for operation in cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT:
        relief = largest_channel(cv2.morphologyEx(rgb, operation, kernel))
        peak = cv2.dilate(relief, kernel)
        strokes = relief > peak // 2
        found |= _lines_of(np.asarray(strokes & (relief > _FAINT)), ragged=False)
        found |= _lines_of(np.asarray(strokes & (relief > _BOLD)), ragged=True)
    for side in found, found[:, ::-1]:
        _fill_column(side)
    return dilate(found, 3)


def _fill_column(writing: Bools) -> None:
    """Towers write in a column down one side, and a line of it on pale tissue may not be found."""
    margin = writing[:, : writing.shape[1] // 5]
    lines = margin[margin[:, : margin.shape[1] // 3].any(axis=1)]
    if len(lines) > 2 * _LETTER_HEIGHTS.start:
        margin[:, : np.flatnonzero(lines.any(axis=0))[-1] + 1] = True


def _lines_of(marks: Bools, *, ragged: bool) -> Bools:
    """Letters, unlike highlights and vessels, stand level with neighbours of their own height.

    In "Amy Fry" no three share a top and a foot, so `ragged` asks only that half their rows meet.
    """
    lines = np.zeros_like(marks)
    boxes = part_boxes(marks)
    letters = boxes[np.isin(boxes[:, 3], _LETTER_HEIGHTS)]
    if len(letters) > _MOST_LETTERS:
        return dilate(marks, _STROKE)
    left, top, width, height = letters.T
    right, foot = left + width, top + height
    gap = np.maximum(left[:, None] - right, left - right[:, None])
    if ragged:
        shared = np.minimum(foot[:, None], foot) - np.maximum(top[:, None], top)
        level = alike = 2 * shared >= np.maximum(height[:, None], height)
    else:
        level, alike = np.abs(foot[:, None] - foot) <= 1, np.abs(top[:, None] - top) <= 1
    beside = level & (gap <= 1.5 * height[:, None])
    sure = ((beside & alike).sum(axis=1) >= 3) & (beside @ width >= 2 * height)
    for letter in np.flatnonzero(sure):
        # The rest of the line may be too pale to find, so the margin is several letters wide.
        size, word = height[letter], beside[letter]
        rows = slice(max(top[letter] - size // 2, 0), foot[letter] + size // 2)
        lines[rows, max(left[word].min() - 3 * size, 0) : right[word].max() + 3 * size] = True
    return lines
