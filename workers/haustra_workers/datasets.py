"""Frames on disk, with their true depth where a data set has it, for training and evaluation."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from haustra.arrays import F32, U8
from haustra.errors import InvalidInputError
from haustra.features.image_files import decode_picture, open_picture

_SUFFIXES = {".jpg", ".jpeg", ".png"}
# Data sets keep these beside their colour frames.
_NOT_COLOUR = {"depth", "depths", "mask", "masks"}


@dataclass(frozen=True, eq=False)
class Frame:
    rgb: U8
    """(H, W, 3)."""
    depth: F32 | None = None
    """(H, W) true depth in any unit, larger when farther."""


def colour_files(folder: Path) -> list[Path]:
    """The JPEG and PNG files at any level of a folder, but for depth maps, masks and dot files."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
    return sorted(path for path in found if _is_colour(path.relative_to(folder)) and path.is_file())


def depth_file(colour: Path) -> Path | None:
    """A frame's true depth, if it has any.

    UCL and SimCol put Depth_N.png beside FrameBuffer_N.png. Others keep it under the frame's own
    name, in a folder called depth that lies beside the frame or beside the frame's folder.
    """
    name = colour.with_suffix(".png").name
    places = [colour.parent / "depth" / name, colour.parent.parent / "depth" / name]
    if "FrameBuffer" in name:
        places.insert(0, colour.with_name(name.replace("FrameBuffer", "Depth")))
    return next((place for place in places if place.is_file()), None)


def read_colour(path: Path) -> U8:
    """A picture file as (H, W, 3) RGB."""
    try:
        return decode_picture(path.read_bytes())
    except (InvalidInputError, OSError) as error:
        raise InvalidInputError(f"{path} cannot be read. {error}") from error


def read_frame(path: Path, bright_is_near: bool = False) -> Frame:
    """A picture with its true depth, if `depth_file` finds any."""
    rgb = read_colour(path)
    if (source := depth_file(path)) is None:
        return Frame(rgb)
    depth = _read_depth(source)
    if depth.shape != rgb.shape[:2]:
        raise InvalidInputError(f"{source} is not the size of its colour frame, {path.name}.")
    return Frame(rgb, 1 - depth if bright_is_near else depth)


def resize_depth(depth: F32, side: int) -> F32:
    return np.asarray(cv2.resize(depth, (side, side), interpolation=cv2.INTER_AREA), np.float32)


def _is_colour(relative: Path) -> bool:
    if any(part.startswith(".") or part.lower() in _NOT_COLOUR for part in relative.parts):
        return False
    return "Depth" not in relative.stem.split("_")


def _read_depth(path: Path) -> F32:
    """An 8-bit or 16-bit grey PNG, from 0 to 1."""
    try:
        data = path.read_bytes()
        open_picture(data)
    except (InvalidInputError, OSError) as error:
        raise InvalidInputError(f"{path} cannot be read. {error}") from error
    # Pillow would drop the low byte of 16-bit grey that is stored as RGB.
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if image is None:
        raise InvalidInputError(f"{path} is damaged or cut short.")
    if (image != image[..., :1]).any():
        raise InvalidInputError(f"{path} is in false colour. True depth must be grey.")
    return np.asarray(image[..., 0] / (256**image.itemsize - 1), np.float32)
