"""Single frames, uncompressed and laid out as the object's attributes describe them.

A frame that is retrieved alone comes without a header, so its reader has only those attributes
to go by (PS3.3 C.7.6.3.1.2 and C.7.6.3.1.3).
"""

from collections.abc import Iterable, Iterator

import numpy as np
from pydicom import uid

from haustra.errors import UndecodableError
from haustra_dicom.encoding import values
from haustra_dicom.encoding.bulk import PIXEL_DATA, Stored
from haustra_dicom.pixels.frames import Decoded, Pictures
from haustra_dicom.pixels.transcoding import DECODED_COLOUR, sample_bytes
from haustra_dicom.pixels.true_colour import Samples

_RGB_TO_YBR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
_CONVERSIONS = {("RGB", "YBR_FULL"): _RGB_TO_YBR, ("YBR_FULL", "RGB"): np.linalg.inv(_RGB_TO_YBR)}


def native_colour(stored: Stored) -> str:
    """The photometric interpretation that is true of the frames, compressed or not.

    It is the stored one, wherever uncompressed samples can be what that one says.
    """
    colour = values.text(stored.header, "PhotometricInterpretation")
    if PIXEL_DATA not in stored.bulk or stored.syntax in uid.MPEGTransferSyntaxes:
        return colour
    if stored.bulk[PIXEL_DATA].encapsulated:
        columns = values.integer(stored.header, "Columns") or 0
        halved = colour == "YBR_FULL_422" and columns % 2 == 0 and not _in_planes(stored)
    else:
        halved = stored.chroma_halved
    return colour if halved else DECODED_COLOUR.get(colour, colour)


def native_frames(stored: Stored, numbers: Iterable[int]) -> Iterator[bytes]:
    """Compressed frames, decoded, in `native_colour` and in the header's planar configuration."""
    header, pictures, colour = stored.header, Pictures(stored.pixels), native_colour(stored)
    for number in numbers:
        frame = pictures.decoded(number)
        rows, columns = frame.samples.shape[:2]
        if (rows, columns) != (header.Rows, header.Columns):
            raise UndecodableError(
                f"Frame {number} is {columns}×{rows}, which its header does not say."
                " Retrieve it as stored, or retrieve the whole instance."
            )
        samples = _in_colour(frame, DECODED_COLOUR.get(colour, colour))
        if colour == "YBR_FULL_422":
            samples = _with_shared_chroma(samples)
        elif samples.ndim == 3 and _in_planes(stored):
            samples = samples.transpose(2, 0, 1)
        yield sample_bytes(samples, header)


def _in_planes(stored: Stored) -> bool:
    return values.integer(stored.header, "PlanarConfiguration") == 1


def _in_colour(frame: Decoded, wanted: str) -> Samples:
    found = DECODED_COLOUR.get(frame.colour, frame.colour)
    if found == wanted:
        return frame.samples
    if (found, wanted) not in _CONVERSIONS:
        raise UndecodableError(
            "The photometric interpretation is retired, or does not fit the compressed frames."
            " Retrieve them as stored, or retrieve the whole instance."
        )
    middle = 2 ** (frame.bits - 1)
    zero = {"RGB": np.zeros(3, np.float32), "YBR_FULL": np.array([0, middle, middle], np.float32)}
    matrix = _CONVERSIONS[found, wanted].astype(np.float32)
    converted = (frame.samples - zero[found]) @ matrix.T + zero[wanted]
    samples: Samples = converted.round().clip(0, 2 * middle - 1).astype(frame.samples.dtype)
    return samples


def _with_shared_chroma(ybr: Samples) -> Samples:
    """(H, W, 3) as (H, W / 2, 4): the luma of two neighbours, then their mean Cb and Cr."""
    left, right = ybr[:, ::2], ybr[:, 1::2]
    chroma = (left[..., 1:].astype(np.uint32) + right[..., 1:]) // 2
    return np.dstack([left[..., 0], right[..., 0], chroma.astype(ybr.dtype)])
