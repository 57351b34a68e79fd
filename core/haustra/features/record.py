"""All the features of one frame, and their form in the database."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jpeg_ls
import numpy as np

from haustra.arrays import F32, U8
from haustra.features.colour import Colour
from haustra.features.keypoints import Keypoints
from haustra.features.light import LightMode
from haustra.features.packed_masks import pack_mask, unpack_mask
from haustra.features.shape import Shape
from haustra.features.view import SIZE, FieldOfView

EMBEDDING_LENGTH = 384


@dataclass(frozen=True, eq=False)
class Features:
    width: int
    height: int
    field: FieldOfView
    quality: float
    light: LightMode
    depth_map: U8
    """(SIZE, SIZE) over the field of view's bounding box."""
    shape: Shape
    embedding: F32
    """(EMBEDDING_LENGTH,) of unit length, or all zero if the model gives none."""
    colour: Colour
    keypoints: Keypoints

    def to_row(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "height": self.height,
            "field_x": self.field.x,
            "field_y": self.field.y,
            "field_mask": pack_mask(self.field.mask),
            "quality": self.quality,
            "light": self.light.value,
            "depth_map": _pack_depth(self.depth_map),
            "shape": self.shape.to_bytes(),
            "embedding": self.embedding.astype("<f2").tobytes(),
            "colour": self.colour.to_bytes(),
            "keypoints": self.keypoints.to_bytes(),
        }

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> "Features":
        return cls(
            width=row["width"],
            height=row["height"],
            field=FieldOfView(row["field_x"], row["field_y"], unpack_mask(row["field_mask"])),
            quality=row["quality"],
            light=LightMode(row["light"]),
            depth_map=_unpack_depth(row["depth_map"]),
            shape=Shape.from_bytes(row["shape"]),
            embedding=unpack_embedding(row["embedding"]),
            colour=Colour.from_bytes(row["colour"]),
            keypoints=Keypoints.from_bytes(row["keypoints"]),
        )


def unpack_embedding(blob: bytes) -> F32:
    return np.frombuffer(blob, "<f2").astype(np.float32)


def _pack_depth(depth_map: U8) -> bytes:
    """Lossless JPEG-LS, which makes a smooth map a third smaller than deflate does."""
    return bytes(jpeg_ls.encode_array(depth_map))


def _unpack_depth(blob: bytes) -> U8:
    pixels, _ = jpeg_ls.decode_buffer(blob)
    return np.frombuffer(pixels, np.uint8).reshape(SIZE, SIZE)
