"""What the database keeps of a frame's depth map for topology search."""

from dataclasses import dataclass

import numpy as np

from haustra.arrays import U8
from haustra.errors import InvalidInputError
from haustra.features.depth_lines import LINES, depth_lines
from haustra.features.disc import RINGS, SECTORS, depth_disc
from haustra.features.view import SIZE

_LAYOUT = np.dtype([("lines", np.uint8, (LINES, SIZE)), ("disc", np.uint8, (RINGS, SECTORS))])


@dataclass(frozen=True, eq=False)
class Shape:
    lines: U8
    """(LINES, SIZE), from `depth_lines`."""
    disc: U8
    """(RINGS, SECTORS), from `depth_disc`."""

    def __post_init__(self) -> None:
        for name, part in (("lines", self.lines), ("disc", self.disc)):
            if part.shape != _LAYOUT[name].shape or part.dtype != np.uint8:
                raise InvalidInputError(
                    f"A shape's {name} must be {_LAYOUT[name].shape} uint8, "
                    f"not {part.shape} {part.dtype}."
                )

    def to_bytes(self) -> bytes:
        """1,280 bytes: the lines one after another, then the disc ring by ring."""
        return self.lines.tobytes() + self.disc.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Shape":
        if len(data) != _LAYOUT.itemsize:
            raise InvalidInputError(f"A shape is {_LAYOUT.itemsize} bytes, not {len(data)}.")
        record = np.frombuffer(data, _LAYOUT)[0]
        return cls(record["lines"], record["disc"])


def shape_of(depth_map: U8) -> Shape:
    """Describe a (SIZE, SIZE) depth map."""
    return Shape(depth_lines(depth_map), depth_disc(depth_map))
