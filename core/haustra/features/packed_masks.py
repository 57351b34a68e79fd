"""A boolean mask as the database holds it."""

import zlib

import numpy as np

from haustra.arrays import Bools


def pack_mask(mask: Bools) -> bytes:
    """Height and width as little-endian uint32, then the deflated bits, row by row."""
    shape = np.array(mask.shape, "<u4").tobytes()
    return shape + zlib.compress(np.packbits(mask, axis=1).tobytes(), 1)


def unpack_mask(blob: bytes) -> Bools:
    height, width = np.frombuffer(blob, "<u4", 2).tolist()
    bits = np.frombuffer(zlib.decompress(blob[8:]), np.uint8).reshape(height, -1)
    return np.unpackbits(bits, axis=1, count=width).view(np.bool_)
