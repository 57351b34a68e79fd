"""Lines of writing, read off the detector's map. Lengths are in a sample's pixels."""

from dataclasses import dataclass

import numpy as np

from haustra.arrays import F32, Bools
from haustra.features.masks import dilate, erode, part_boxes

SURE, HINT = 0.3, 0.01
"""The detector's chances. Pale writing seldom reaches the first, which is RapidOCR's own."""
_PASSES = (SURE, 1), (SURE, 41), (0.06, 1), (0.06, 41), (HINT, 1)
"""A chance, and the shortest row that counts. Long rows part a line from a blot that it touches."""
_TALLEST = 22
"""The detector also outlines polyps and bubbles, so a taller core has to be plainly a line."""

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Line:
    """The box of a line's core, which is about half as high as its letters."""

    x: int
    y: int
    width: int
    height: int
    thickness: float
    """The core's usual height, which a neighbour that touches it does not add to."""
    sure: bool

    @property
    def is_word(self) -> bool:
        return self.width >= max(14, 2 * self.thickness)

    def window(self, across: float = 0, down: float = 0) -> Window:
        """The box with a margin, as an index."""
        rows = slice(max(0, round(self.y - down)), round(self.y + self.height + down))
        return rows, slice(max(0, round(self.x - across)), round(self.x + self.width + across))


def find_lines(chances: F32) -> list[Line]:
    """The surest come first. Beside those, a fainter or shorter mark counts too."""
    lines = []
    taken, beside = np.zeros((2, *chances.shape), np.bool_)
    for level, shortest in _PASSES:
        cores = chances > level
        if level < SURE:
            # A faint line comes in crumbs.
            cores = erode(dilate(cores, 7, 1), 7, 1)
        cores = dilate(erode(cores & ~dilate(taken, 5), shortest, 1), shortest, 1)
        for x, y, width, height in part_boxes(cores).tolist():
            box = slice(y, y + height), slice(x, x + width)
            thickness = max(3, min(height, 1.25 * cores[box].sum() / max(width, height) + 1))
            sure = level == SURE
            line = Line(x, y, width, height, thickness if sure else min(thickness, 11), sure)
            fragment = width >= max(6, height / 2) and height < _TALLEST and beside[box].any()
            if fragment or _stands_alone(line, chances[box], cores[box]):
                lines.append(line)
                taken[box] = True
                if sure and line.is_word:
                    beside[line.window(4 * thickness + 20, 4 * thickness + 10)] = True
    return lines


def _stands_alone(line: Line, chances: F32, core: Bools) -> bool:
    if line.height >= _TALLEST:
        # Large letters, or a line that is upright or aslant.
        long = max(core.shape) > 2.5 * line.thickness
        return long and bool(chances[core].mean() > 0.6)
    if line.sure:
        return line.width >= max(9, 1.3 * line.height)
    return line.width >= max(18, 2 * line.height) and bool(core.mean() > 0.5)
