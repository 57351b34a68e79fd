"""The four depth lines of Rahman, Oh, Tavanapong and de Groen (their equations 1 to 4)."""

import numpy as np

from haustra.arrays import U8
from haustra.errors import InvalidInputError
from haustra.features.view import SIZE

LINES = 4

# The paper counts from 1.
_MIDDLE = SIZE // 2 - 1


def depth_lines(depth_map: U8) -> U8:
    """The (LINES, SIZE) horizontal, vertical, primary and secondary diagonal lines of a map.

    The horizontal line runs from the left, and the others from the top.
    """
    if depth_map.shape != (SIZE, SIZE) or depth_map.dtype != np.uint8:
        raise InvalidInputError(
            f"A depth map is ({SIZE}, {SIZE}) uint8, not {depth_map.shape} {depth_map.dtype}."
        )
    diagonals = depth_map.diagonal(), np.fliplr(depth_map).diagonal()
    return np.stack([depth_map[_MIDDLE], depth_map[:, _MIDDLE], *diagonals])
