"""What to blank for each line that was found, and for writing that could not have been.

A line is often found only in part: the rest runs over a highlight, or over tissue of its own
colour. Lengths are in a sample's pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from haustra.arrays import F32, U8, Bools
from haustra.features.masks import dilate, erode
from haustra_workers.cleaning.black import black_rows
from haustra_workers.cleaning.lines import HINT, Line, Window
from haustra_workers.cleaning.sample import Sample, grey

_WASHED_OUT = 228
"""The grey level from which white or pale writing is lost in the noise."""
_PALE = 195
"""The grey level from which small white writing may be."""
_DARK = 32
"""The grey level under which small black writing may be."""
_LETTER = 0.85
"""The detector's chance from which a mark counts, though it has not the shape of a line."""
_SMALLEST_WORD = 25, 9
_FAINT = 18
"""Grey levels between ink and tissue, under which the detector cannot be relied on."""
_DIMMEST = 200
_LONGEST_REST = 14
"""How far a line is followed past each end, in thicknesses of its core: about ten letters."""


@dataclass(frozen=True, eq=False)
class _Ink:
    colour: F32
    sign: int
    """1 for an ink that is lighter than the tissue, and -1 for a darker one."""

    def lost_on(self, ground: U8) -> Bools:
        limit = (self.colour - self.sign * _FAINT).tolist()
        lowest, highest = (limit, [255] * 3) if self.sign > 0 else ([0] * 3, limit)
        return np.asarray(cv2.inRange(ground, tuple(lowest), tuple(highest)) > 0)

    def shows_in(self, detail: F32, ground: U8) -> Bools:
        """Where the picture goes about half of the way from the ground to this ink."""
        way = self.colour - ground
        length = np.sqrt(np.einsum("yxc,yxc->yx", way, way)) + 1
        gone = np.einsum("yxc,yxc->yx", detail, way) / length
        return np.asarray(gone > np.maximum(0.42 * length, _FAINT))


def cover(sample: Sample, lines: Sequence[Line]) -> tuple[Bools, Bools]:
    """The sure words with their margins; and all lines, with wherever they may go on unseen."""
    written, covered = np.zeros((2, *sample.tissue.shape), np.bool_)
    words = [line for line in lines if line.sure and line.is_word]
    for line in lines:
        size = line.thickness
        rows, columns = line.window(size + 5, size / 2 + 3.5)
        # Commas and tails hang below the core.
        rows = slice(rows.start, rows.stop + round(size / 4))
        starts = [word.window(size + 5)[1].start for word in words if _is_stacked(line, word)]
        covered[rows, min([columns.start, *starts]) : columns.stop] = True
        if not line.is_word:
            continue
        ink = _ink_of(sample, line.window(0, 1))
        left, right = _ends(sample, line, ink)
        covered[rows, left:right] = True
        if line.sure:
            written[rows, min(left, columns.start) : max(right, columns.stop)] = True
            block = line.window(0, 4 * size + 10)[0]
            around = block, slice(max(0, left - round(2 * size)), right + round(3 * size))
            covered[around] |= dilate(ink.lost_on(sample.ground[around]), round(3 * size) | 1, 5)
    # Between the lines of a block there is nothing worth keeping.
    return written, erode(dilate(covered, 9), 9)


def unreadable(sample: Sample, chances: F32, covered: Bools) -> Bools:
    """What may be writing besides the `covered` lines: glare that could hide a word, and traces."""
    light, (width, height) = grey(sample.ground), _SMALLEST_WORD
    left_over = chances * (sample.tissue & ~covered)
    glare = erode(np.asarray(light > _WASHED_OUT), width, height) & sample.tissue
    # Letters stick out of the glare's sides.
    blank = dilate(glare, width + 44, height + 8)
    blank |= dilate(left_over > _LETTER, 61, 17)
    pale = np.asarray(light > _PALE)
    blank |= dilate((left_over > 2 * HINT) & pale, 121, 65) & dilate(pale, 19, 7)
    black = black_rows(sample) & ~dilate(covered, 15, 5)
    blank |= dilate(black, 121, 55) & dilate(np.asarray(light < _DARK), 9, 5)
    return blank | dilate(black, 81, 15)


def doubtful(sample: Sample, chances: F32) -> Bools:
    """Where this frame alone cannot rule out writing that other frames show."""
    return dilate(np.asarray(grey(sample.ground) > _PALE) | (chances > HINT), 25, 13)


def _is_stacked(line: Line, word: Line) -> bool:
    """Lines of one block start in one column."""
    return abs(line.y - word.y) < 4 * word.thickness + 6 and word.x < line.x < word.x + word.width


def _ink_of(sample: Sample, core: Window) -> _Ink:
    relief = cv2.transform(sample.detail[core], np.ones((1, 3))).ravel()
    order, few = relief.argsort(kind="stable"), relief.size // 25 + 1
    colours = sample.rgb[core].reshape(-1, 3)
    dark, light = (colours[end].mean(0, np.float32) for end in (order[:few], order[-few:]))
    # Outlined and pale writing show dark strokes too, and no tower's dark ink is as light.
    if -relief[order[few]] > 1.25 * relief[order[-few]] and dark.mean() < 110:
        return _Ink(dark, -1)
    # A thin stroke never reaches its ink's full colour.
    return _Ink(light + max(0, _DIMMEST - light.max()), 1)


def _ends(sample: Sample, line: Line, ink: _Ink) -> tuple[int, int]:
    """The columns at which the ink, or tissue that would hide it, gives way to a clear gap."""
    band = line.window(_LONGEST_REST * line.thickness + 20 if line.sure else 80, 1)
    ground = sample.ground[band]
    inked = ink.shows_in(sample.detail[band], ground) | ink.lost_on(ground) & sample.tissue[band]
    start = line.x - band[1].start
    written = inked.sum(axis=0, keepdims=True) >= 2
    written[:, start : start + line.width] = True
    gaps = np.flatnonzero(~dilate(written, round(1.6 * line.thickness + 4) | 1, 1))
    left = gaps[gaps < start].max(initial=0)
    right = gaps[gaps > start].min(initial=written.size)
    return max(0, band[1].start + left - 3), band[1].start + right + 3
