"""Where training samples come from: the renderer, or a folder of colour and depth pairs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from haustra import synthetic
from haustra.arrays import F32, U8, Bools
from haustra.errors import InvalidInputError
from haustra.features.field_of_view import find_field_of_view
from haustra.features.view import fill_from_nearest, square_view
from haustra_workers.datasets import colour_files, depth_file, read_frame, resize_depth


@dataclass(frozen=True, eq=False)
class Sample:
    rgb: U8
    """(size, size, 3), a square view as the server makes it."""
    depth: F32
    """(size, size), in any unit, larger when farther."""
    mask: Bools
    """(size, size), True on tissue. Elsewhere `rgb` and `depth` are filled from the nearest."""


def rendered_sample(seed: int, size: int) -> Sample:
    frame = synthetic.render(synthetic.random_scene(seed), synthetic.random_look(seed), size)
    return Sample(frame.rgb, frame.depth, np.ones((size, size), np.bool_))


def paired_files(folder: Path, most: int) -> list[Path]:
    """The colour frames in a folder that have true depth: `most` of them, evenly spread, or all."""
    files = [file for file in colour_files(folder) if depth_file(file)]
    if not files:
        raise InvalidInputError(
            f"{folder} holds no colour and depth pairs. Name them FrameBuffer_N.png and "
            "Depth_N.png, or keep them under the same names in folders called rgb and depth."
        )
    count = min(most, len(files))
    return [files[place * len(files) // count] for place in range(count)]


def paired_sample(file: Path, size: int, bright_is_near: bool) -> Sample:
    frame = read_frame(file, bright_is_near)
    if frame.depth is None:
        raise InvalidInputError(f"The true depth of {file} is gone.")
    field = find_field_of_view(frame.rgb)
    view = square_view(frame.rgb, field, size)
    depth = resize_depth(frame.depth[field.window], size)
    return Sample(view.rgb, fill_from_nearest(depth, view.mask), view.mask)
