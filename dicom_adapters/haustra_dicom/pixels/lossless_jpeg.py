"""Lossless JPEG (ITU-T T.81 Annex H) for the samples that OpenCV does not decode: deep or signed.

GDCM decodes them too, but aborts the whole process on some damaged headers. The decoders of
imagecodecs raise no error for a frame that has lost some of its bytes, and return wrong pixels.
"""

import re

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import I64, U8
from haustra.errors import UndecodableError
from haustra_dicom.encoding.codestreams import START_OF_SCAN, Codestream, segments

_HUFFMAN_TABLES, _RESTART_INTERVAL = 0xC4, 0xDD
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")


def decode_lossless_jpeg(data: bytes, stream: Codestream, signed: bool) -> I64:
    """(H, W) or (H, W, 3) samples. Raises ValueError or LookupError if the frame is damaged."""
    tables: dict[int, NDArray[np.uint16]] = {}
    interval = 0
    for marker, start, end in segments(data, 2):
        body = data[start + 4 : end]
        if marker == _HUFFMAN_TABLES:
            tables |= _huffman_tables(body)
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(body)
        elif marker == START_OF_SCAN:
            scan, coded = body, data[end:]
    if scan[0] != stream.components or interval % stream.columns or stream.subsampled:
        raise UndecodableError("Deep lossless JPEG is decoded only from one scan of whole rows.")
    chosen = np.array([tables[selector >> 4] for selector in scan[2:-3:2]])
    predictor, shift = scan[-3], scan[-1] & 0x0F
    if not 1 <= predictor <= 7 or not shift < stream.precision <= 16:
        raise ValueError("The scan header makes no sense.")

    samples = np.empty((stream.rows, stream.columns, stream.components), np.int64)
    rows = interval // stream.columns or stream.rows
    for top, part in zip(range(0, stream.rows, rows), _RESTART.split(coded), strict=True):
        bits = np.frombuffer(part.replace(b"\xff\x00", b"\xff"), np.uint8)
        middle = 1 << (stream.precision - shift - 1)
        if not _decode_rows(bits, chosen, predictor, middle, samples[top : top + rows]):
            raise ValueError("The coded samples are damaged.")
    samples <<= shift
    if signed:
        samples -= (samples >> (stream.precision - 1)) << stream.precision
    return samples if stream.components > 1 else samples[..., 0]


def _huffman_tables(body: bytes) -> dict[int, NDArray[np.uint16]]:
    """For each table, what any 16 bits start with: 256 × the code's length + its value, or 0."""
    tables = {}
    while body:
        lengths = np.repeat(np.arange(1, 17), list(body[1:17]))
        values = np.frombuffer(body, np.uint8, len(lengths), 17)
        spans = 1 << (16 - lengths)
        if spans.sum() > 1 << 16 or values.max() > 16 or body[0] > 3:
            raise ValueError("A Huffman table makes no sense.")
        # Codes are numbered in order (T.81 C.2), so those of a table follow one another.
        table = np.repeat(lengths * 256 + values, spans).astype(np.uint16)
        tables[body[0]] = np.pad(table, (0, (1 << 16) - len(table)))
        body = body[17 + len(lengths) :]
    return tables


@njit(cache=True, nogil=True, boundscheck=True)
def _decode_rows(
    coded: U8, tables: NDArray[np.uint16], predictor: int, middle: int, out: I64
) -> bool:
    """Fill (rows, columns, components) from one restart interval. False if it is damaged."""
    position = window = held = 0
    for y, x, c in np.ndindex(out.shape):
        while held < 32:
            byte = int(coded[position]) if position < len(coded) else 0
            window, held, position = (window & 0xFFFFFFFF) << 8 | byte, held + 8, position + 1
        length, size = divmod(int(tables[c, window >> (held - 16) & 0xFFFF]), 256)
        held -= length + size % 16
        if length == 0 or 8 * position - held > 8 * len(coded):
            return False
        # H.1.2.2: `size` bits follow, and a leading zero marks a negative difference.
        difference = 1 << 15 if size == 16 else window >> held & ((1 << size) - 1)
        if size and difference < 1 << (size - 1):
            difference -= (1 << size) - 1
        if y and x:
            guess = _predict(predictor, out[y, x - 1, c], out[y - 1, x, c], out[y - 1, x - 1, c])
        else:
            guess = out[y, x - 1, c] if x else out[y - 1, x, c] if y else middle
        out[y, x, c] = (guess + difference) & 0xFFFF
    return True


@njit(cache=True, nogil=True)
def _predict(predictor: int, left: int, above: int, diagonal: int) -> int:
    """T.81 Table H.1."""
    return (
        left,
        above,
        diagonal,
        left + above - diagonal,
        left + ((above - diagonal) >> 1),
        above + ((left - diagonal) >> 1),
        (left + above) >> 1,
    )[predictor - 1]
