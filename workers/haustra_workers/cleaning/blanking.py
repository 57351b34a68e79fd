"""What to blank for the lines that were found, and for writing that could not have been.

A line is often found only in part: the rest runs over a highlight, or over tissue as pale as its
ink. Lengths are in a sample's pixels.
"""

import numpy as np

from haustra.arrays import F32, Bools
from haustra.features.masks import dilate, erode, without_holes
from haustra_workers.cleaning.lines import TRACE, connected_to
from haustra_workers.cleaning.sample import Sample, grey

_PALE = 205
"""The grey level from which small white writing may be lost in the noise."""
_WASHED_OUT = 234
"""The grey level from which any white or pale writing may be."""
_MARGIN = 15, 5
_BLOCK = 121, 61
"""How far writing may go on unseen: about eight small letters each way, and two lines."""
_NEXT_LETTERS = 55, 7
_SMALLEST_WORD = 25, 9
_OUTER_BAND = 30
"""Of the field of view. Towers write there rather than in the middle, where polyps shine."""


def with_margin(lines: Bools) -> Bools:
    return dilate(lines, *_MARGIN)


def unseen_rest(sample: Sample, lines: Bools) -> Bools:
    """The pale tissue around lines that run onto it, and the highlights that lines run into."""
    pale = _lighter_than(sample, _PALE)
    on_pale = dilate(pale, 21, 9) & dilate(erode(lines, 1, 5) & pale, *_BLOCK)
    highlights = np.asarray((grey(sample.rgb) > _WASHED_OUT) & sample.tissue)
    in_line = dilate(highlights, 17, 9) & dilate(lines, *_NEXT_LETTERS)
    return on_pale | connected_to(in_line, with_margin(lines))


def hiding_glare(sample: Sample, chances: F32) -> Bools:
    """Glare that could hide a word, if it shows a trace of one or reaches the field's edge."""
    glare = dilate(erode(_lighter_than(sample, _WASHED_OUT), *_SMALLEST_WORD), *_SMALLEST_WORD)
    outer = ~erode(without_holes(sample.tissue), 2 * _OUTER_BAND + 1)
    hiding = connected_to(glare, outer | (chances > 2 * TRACE))
    # Letters stick out of the glare's sides, and cross the gap between two patches of it.
    return erode(dilate(hiding, 49, 9), 25, 1)


def doubtful(sample: Sample, chances: F32) -> Bools:
    """Where this frame alone cannot rule out writing that other frames show."""
    return dilate(_lighter_than(sample, _PALE) | (chances > TRACE), 25, 13)


def _lighter_than(sample: Sample, level: int) -> Bools:
    return np.asarray((grey(sample.ground) > level) & sample.tissue)
