"""The frames of a stored DICOM object, in true colour."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from haustra.arrays import U8
from haustra.errors import HaustraError, UndecodableError
from haustra.pictures import check_size
from haustra_dicom.codestreams import Codestream, decode_jpeg, parse_jpeg, parse_jpeg_2000
from haustra_dicom.lossless_jpeg import decode_lossless_jpeg
from haustra_dicom.pixel_data import PixelData, open_pixel_data
from haustra_dicom.true_colour import true_colour

# One named plugin each, so that the pixels never depend on what else is installed.
_PLUGINS = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.RLELossless: "pylibjpeg",
}
_DECODED = {*uid.UncompressedTransferSyntaxes, *uid.JPEGTransferSyntaxes, *_PLUGINS}
_REQUIRED = "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation"


def read_frames(path: Path, numbers: Iterable[int]) -> Iterator[U8]:
    """Decode frames of a Part 10 file, counted from 1, as (H, W, 3) RGB. No other frame is read.

    Raises UndecodableError or TooLargeError, whose reasons hold no patient data and no path.
    """
    with _failing_as("The DICOM header is damaged."), open_pixel_data(path) as pixels:
        options = _checked_options(pixels)
        for number in numbers:
            if not 1 <= number <= options["number_of_frames"]:
                raise UndecodableError(
                    f"There is no frame {number}: the object has {options['number_of_frames']}."
                )
            with _failing_as(
                f"Frame {number} is damaged, cut short or not as its header describes it"
                f" ({pixels.syntax.name})."
            ):
                frame = _read_frame(pixels, number - 1, options)
            yield frame


@contextmanager
def _failing_as(reason: str) -> Iterator[None]:
    try:
        yield
    except HaustraError:
        raise
    # Parsers and codecs raise every kind of error, and may quote the file in its message.
    except Exception:
        raise UndecodableError(reason) from None


def _checked_options(pixels: PixelData) -> dict[str, Any]:
    """What pydicom's decoders need to know of the header, once it is known to be decodable."""
    header, syntax = pixels.header, pixels.syntax
    if syntax in uid.MPEGTransferSyntaxes:
        raise UndecodableError(f"Video is not decoded ({syntax.name}).")
    if syntax not in _DECODED:
        name = syntax.name if syntax.type else "a private or unknown one"
        raise UndecodableError(f"The transfer syntax is not decoded ({name}).")
    if missing := [keyword for keyword in _REQUIRED if not header.get(keyword)]:
        raise UndecodableError(f"The image has no {', '.join(missing)}.")
    check_size(header.Columns, header.Rows)
    if header.SamplesPerPixel not in (1, 3) or header.BitsAllocated not in (1, 8, 16, 32):
        raise UndecodableError(
            f"Pixels of {header.SamplesPerPixel:d} samples of {header.BitsAllocated:d} bits"
            " are not decoded."
        )
    # Towers leave out attributes whose value goes without saying.
    return as_pixel_options(
        header,
        bits_stored=header.get("BitsStored") or header.BitsAllocated,
        pixel_representation=header.get("PixelRepresentation") or 0,
        planar_configuration=header.get("PlanarConfiguration") or 0,
        pixel_keyword="PixelData",
        pixel_vr=pixels.vr,
    )


def _read_frame(pixels: PixelData, index: int, options: dict[str, Any]) -> U8:
    pixels.file.seek(pixels.start)
    if not pixels.syntax.is_encapsulated:
        return _read_native(pixels, index, options)
    data = get_frame(
        pixels.file,
        index,
        number_of_frames=options["number_of_frames"],
        extended_offsets=options.get("extended_offsets"),
    )
    if pixels.syntax == uid.RLELossless:
        return _decompress(pixels, data, options, options["photometric_interpretation"])
    is_jpeg_2000 = pixels.syntax in uid.JPEG2000TransferSyntaxes
    stream = parse_jpeg_2000(data) if is_jpeg_2000 else parse_jpeg(data)
    check_size(stream.columns, stream.rows)
    return _decode_codestream(pixels, data, stream, options)


def _read_native(pixels: PixelData, index: int, options: dict[str, Any]) -> U8:
    colour = options["photometric_interpretation"]
    per_pixel = 2 if colour == "YBR_FULL_422" else options["samples_per_pixel"]
    bits = options["rows"] * options["columns"] * per_pixel * options["bits_allocated"]
    if (index + 1) * bits > 8 * pixels.length:
        raise UndecodableError(f"The pixel data ends before frame {index + 1} does.")
    if colour == "YBR_FULL_422" and 16 * pixels.length >= 3 * bits * options["number_of_frames"]:
        # A decompressor restored the chroma, and kept the label.
        options = options | {"photometric_interpretation": "YBR_FULL"}
    samples, _ = get_decoder(pixels.syntax).as_array(pixels.file, index=index, raw=True, **options)
    return true_colour(samples, colour, options["bits_stored"], pixels.header)


def _decode_codestream(
    pixels: PixelData, data: bytes, stream: Codestream, options: dict[str, Any]
) -> U8:
    """Where header and codestream disagree, the codestream is right (PS3.5 8.2.1)."""
    if stream.components != options["samples_per_pixel"]:
        raise UndecodableError(
            f"The header has {options['samples_per_pixel']} samples a pixel,"
            f" and the compressed frame {stream.components}."
        )
    colour = stream.colour or options["photometric_interpretation"]
    bits = min(stream.precision, options["bits_stored"])
    if pixels.syntax in uid.JPEGTransferSyntaxes:
        signed = bool(options["pixel_representation"]) and stream.components == 1
        if stream.precision == 8 and not signed:
            return true_colour(*decode_jpeg(data, stream, colour), bits, pixels.header)
        if stream.lossy:
            raise UndecodableError("Lossy JPEG is decoded only with unsigned samples of 8 bits.")
        return true_colour(decode_lossless_jpeg(data, stream, signed), colour, bits, pixels.header)
    options = options | {"rows": stream.rows, "columns": stream.columns, "bits_stored": bits}
    return _decompress(pixels, data, options | {"planar_configuration": 0}, colour)


def _decompress(pixels: PixelData, data: bytes, options: dict[str, Any], colour: str) -> U8:
    options = options | {"number_of_frames": 1, "extended_offsets": None}
    samples, _ = get_decoder(pixels.syntax).as_array(
        encapsulate([data]), index=0, raw=True, decoding_plugin=_PLUGINS[pixels.syntax], **options
    )
    return true_colour(samples, colour, options["bits_stored"], pixels.header)
