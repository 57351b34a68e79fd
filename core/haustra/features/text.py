"""Find the white text that a tower writes over the mucosa."""

import cv2
import numpy as np

from haustra.arrays import U8, Bools
from haustra.features.masks import dilate, part_boxes

_MOST_GLYPHS = 600
"""More bright specks than this are foam or spray, among which text cannot be told."""


def find_text(rgb: U8) -> Bools:
    """Mask the text in (H, W, 3), a field's bounding box of at most about 600 rows."""
    size = max(3, rgb.shape[0] // 32) | 1
    marks = _white_marks(rgb, size)
    words = _words(marks)
    if not words.any():
        return words
    # Short words and small letters show no line of their own, but stand near those that do.
    return words | dilate(marks & dilate(words, 3 * size, 7 * size), 5)


def _white_marks(rgb: U8, size: int) -> Bools:
    """White marks thinner than `size`, away from the field's centre, where no tower writes."""
    # White stands out from mucosa most in green and blue.
    white = cv2.min(cv2.extractChannel(rgb, 1), cv2.extractChannel(rgb, 2))
    kernel = np.ones((size, size), np.uint8)
    raised = cv2.morphologyEx(white, cv2.MORPH_TOPHAT, kernel)
    # Half of the local peak parts the letters on dark and on pale tissue alike.
    marks = np.asarray((raised > 24) & (raised > cv2.dilate(raised, kernel) // 2) & (white > 120))
    rows, columns = marks.shape
    marks[rows // 6 : -rows // 6, columns // 3 : -columns // 3] = False
    return marks


def _words(marks: Bools) -> Bools:
    """Unlike highlights, letters stand side by side with their tops and their feet in line."""
    words = np.zeros_like(marks)
    boxes = part_boxes(marks)
    glyphs = boxes[(boxes[:, 3] >= max(6, 0.014 * len(marks))) & (boxes[:, 3] <= 0.05 * len(marks))]
    if len(glyphs) > _MOST_GLYPHS:
        return words
    left, top, width, height = glyphs.T
    right, bottom = left + width, top + height
    gap = np.maximum(left[:, None] - right, left - right[:, None])
    in_line = np.abs(top[:, None] - top) + np.abs(bottom[:, None] - bottom) <= 1
    neighbours = in_line & (gap <= 2 * height)
    in_word = (neighbours.sum(axis=1) >= 3) & (neighbours @ width >= 1.5 * height)
    for glyph in np.flatnonzero(in_word):
        # The margin takes in punctuation, descenders and a letter lost against pale tissue.
        size, word = height[glyph], neighbours[glyph]
        rows = slice(max(top[glyph] - size // 3, 0), bottom[glyph] + size // 3)
        words[rows, max(left[word].min() - size, 0) : right[word].max() + size] = True
    return words
