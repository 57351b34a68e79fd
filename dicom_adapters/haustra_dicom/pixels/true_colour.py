"""Decoded samples to 8-bit RGB (PS3.3 C.7.6.3.1.2)."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from haustra.arrays import I64, U8
from haustra.errors import UndecodableError

Samples = NDArray[np.integer[Any]]

_LONGEST_PALETTE = 1 << 16
_DISCRETE, _LINEAR, _INDIRECT = range(3)


def true_colour(samples: Samples, colour: str, bits: int, header: Dataset) -> U8:
    """(H, W) or (H, W, 3) samples of `bits` bits, whose interpretation is `colour`, as RGB."""
    match colour, samples.ndim:
        # Samples still labelled with JPEG 2000's transforms have had them undone.
        case "RGB" | "YBR_ICT" | "YBR_RCT", 3:
            return _to_bytes(samples, bits)
        case "YBR_FULL" | "YBR_FULL_422", 3:
            luma, blue, red = cv2.split(_to_bytes(samples, bits))
            rgb = cv2.cvtColor(cv2.merge([luma, red, blue]), cv2.COLOR_YCrCb2RGB)
        case "MONOCHROME1" | "MONOCHROME2", 2:
            grey = _grey(samples, bits, header)
            rgb = cv2.cvtColor(~grey if colour == "MONOCHROME1" else grey, cv2.COLOR_GRAY2RGB)
        case "PALETTE COLOR", 2:
            channels = [_look_up(samples, name, header) for name in ("Red", "Green", "Blue")]
            rgb = np.dstack(channels)
        case _:
            raise UndecodableError(
                "The photometric interpretation is retired or unknown,"
                " or does not fit the number of samples."
            )
    return np.asarray(rgb, np.uint8)


def _to_bytes(samples: Samples, bits: int) -> U8:
    if bits > 8:
        samples = samples >> (bits - 8)
    elif bits < 8:
        samples = samples.astype(np.uint16) * 255 // (2**bits - 1)
    return np.ascontiguousarray(samples, np.uint8)


def _grey(samples: Samples, bits: int, header: Dataset) -> U8:
    """Apply the header's first window. With none, deep samples span the frame's own range."""
    centre, width = _first(header, "WindowCenter", 0), _first(header, "WindowWidth", 0)
    if width < 1 and bits <= 8 and not header.get("PixelRepresentation"):
        return _to_bytes(samples, bits)
    values = samples.astype(np.float32) * _first(header, "RescaleSlope", 1)
    values += _first(header, "RescaleIntercept", 0)
    # PS3.3 C.11.2.1.2.1
    low, span = (centre - width / 2, width - 1) if width >= 1 else (values.min(), np.ptp(values))
    return np.asarray(np.clip((values - low) / (span or 1), 0, 1) * 255 + 0.5, np.uint8)


def _first(header: Dataset, keyword: str, default: float) -> float:
    """A display hint that is absent or malformed is no reason to lose the frame."""
    try:
        return float(np.ravel(header[keyword].value)[0])
    except (KeyError, TypeError, ValueError):
        return default


def _look_up(indices: Samples, channel: str, header: Dataset) -> U8:
    """PS3.3 C.7.6.3.1.5. pydicom's `apply_color_lut` misreads big-endian tables."""
    name = f"{channel}PaletteColorLookupTable"
    plain, segmented = header.get(f"{name}Data"), header.get(f"Segmented{name}Data")
    if not header.get(f"{name}Descriptor") or not (plain or segmented):
        raise UndecodableError("The image is in palette colour, but has no palette.")
    entries, first, bits = header[f"{name}Descriptor"].value
    entries = entries % _LONGEST_PALETTE or _LONGEST_PALETTE
    _, little_endian = header.original_encoding
    words = np.frombuffer(plain or segmented, "<u2" if little_endian else ">u2").astype("<u2")
    packed = len(words) < entries if plain else bits == 8
    values = (words.view(np.uint8) if packed else words).astype(np.int64)
    table = (values if plain else _expand(values, 1 if packed else 2))[:entries]
    # Descriptors are often wrong about which byte of an entry is used, and the values are not.
    levels = _to_bytes(table, 16 if table.max() > 255 else 8)
    return np.asarray(levels.take(indices.astype(np.int32) - first, mode="clip"))


def _expand(data: I64, item_size: int) -> I64:
    """A segmented table (PS3.3 C.7.9.2), cut off at the longest that an index can reach."""
    table: list[int] = []
    position = 0
    while position + 2 < len(data) and len(table) < _LONGEST_PALETTE:
        if data[position] != _INDIRECT:
            position = _append_segment(table, data, position)
            continue
        count, end = data[position + 1], position + 2 + 4 // item_size
        offset = int(data[position + 2 : end] @ (256**item_size) ** np.arange(4 // item_size))
        source, position = offset // item_size, end
        for _ in range(count):
            if len(table) < _LONGEST_PALETTE:
                source = _append_segment(table, data, source)
    return np.array(table, np.int64)


def _append_segment(table: list[int], data: I64, position: int) -> int:
    """Add the discrete or linear segment at `position`, and return where the next one starts."""
    kind, length = data[position : position + 2].tolist()
    if not length or kind not in (_DISCRETE, _LINEAR) or (kind == _LINEAR and not table):
        raise UndecodableError("The segmented palette is damaged.")
    if kind == _DISCRETE:
        table += data[position + 2 : position + 2 + length].tolist()
        return int(position + 2 + length)
    ramp = np.linspace(table[-1], data[position + 2], length + 1)
    table += ramp[1:].round().astype(np.int64).tolist()
    return position + 3
