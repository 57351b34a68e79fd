"""The frames of a stored DICOM object, in true colour."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias

from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from haustra.arrays import U8
from haustra.catalog.clips import MAX_FRAMES, SHORT
from haustra.errors import HaustraError, TooLargeError, UndecodableError
from haustra.features.image_files import check_size
from haustra.features.view import resize
from haustra_dicom.encoding.codestreams import Codestream, decode_jpeg, parse_jpeg, parse_jpeg_2000
from haustra_dicom.encoding.fragments import CompressedFrames
from haustra_dicom.encoding.pixel_data import PixelData, check_number, open_pixel_data
from haustra_dicom.pixels.lossless_jpeg import decode_lossless_jpeg
from haustra_dicom.pixels.true_colour import Samples, true_colour

if TYPE_CHECKING:
    from haustra_dicom.video.decoding import Video

# One named plugin each, so that the pixels never depend on what else is installed.
_PLUGINS = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.RLELossless: "pylibjpeg",
}
_DECODED = {*uid.UncompressedTransferSyntaxes, *uid.JPEGTransferSyntaxes, *_PLUGINS}
_BAD_HEADER = "The DICOM header is damaged."
_REQUIRED = "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation"


class Decoded(NamedTuple):
    """A frame's (H, W) or (H, W, 3) samples, before they are made true colour."""

    samples: Samples
    colour: str
    bits: int


def read_frames(path: Path, numbers: Iterable[int]) -> Iterator[U8]:
    """Decode frames of a Part 10 file, counted from 1, as (H, W, 3) RGB.

    No other frame is read, except those of a video that they follow from. Raises UndecodableError
    or TooLargeError, whose reasons hold no patient data and no path.
    """
    with _failing_as(_BAD_HEADER), open_pixel_data(path) as pixels:
        if pixels.syntax not in uid.MPEGTransferSyntaxes:
            yield from map(Pictures(pixels).rgb, numbers)
            return
    for number in numbers:
        # Decoders are few, so none is held while the caller works.
        with open_video(path) as video:
            rgb = video.rgb(number)
        yield rgb


@contextmanager
def open_frames(path: Path) -> Iterator["Frames"]:
    """An object's frames, for work that takes many in a short time."""
    with ExitStack() as stack:
        with _failing_as(_BAD_HEADER):
            pixels = stack.enter_context(open_pixel_data(path))
            is_video = pixels.syntax in uid.MPEGTransferSyntaxes
            frames = stack.enter_context(open_video(path)) if is_video else Pictures(pixels)
        yield frames


@contextmanager
def open_video(path: Path) -> Iterator["Video"]:
    from haustra_dicom.video.pool import borrowed

    with _failing_as("The video stream is damaged."), borrowed(path) as video:
        yield video


class Pictures:
    """The frames of an open object that is no video. They answer as those of a `Video` do."""

    def __init__(self, pixels: PixelData) -> None:
        self._pixels, self._options = pixels, _checked_options(pixels)
        self.count = self.claimed = self._options["number_of_frames"]
        self.rate = pixels.frame_rate
        self._compressed = CompressedFrames(pixels) if pixels.syntax.is_encapsulated else None
        if self.claimed <= SHORT:
            return
        if self._compressed:
            self.count = self._compressed.count
        else:
            self.count = min(self.claimed, 8 * pixels.length // _native_bits(self._options))
        if self.count > MAX_FRAMES:
            raise TooLargeError(f"The object has more than the limit of {MAX_FRAMES:,} frames.")

    def prepare(self, deadline: float) -> bool:
        return True

    def start_from(self, number: int) -> int:
        return number

    def rgb(self, number: int, height: int | None = None) -> U8:
        with self._failing(number):
            rgb = true_colour(*self.decoded(number), self._pixels.header)
        if height and height < len(rgb):
            return resize(rgb, max(round(rgb.shape[1] * height / len(rgb)), 1), height)
        return rgb

    def decoded(self, number: int) -> Decoded:
        check_number(number, self.count)
        with self._failing(number):
            if self._compressed:
                return _read_compressed(self._pixels, self._compressed.read(number), self._options)
            return _read_native(self._pixels, number - 1, self._options)

    def _failing(self, number: int) -> AbstractContextManager[None]:
        return _failing_as(
            f"Frame {number} is damaged, cut short or not as its header describes it"
            f" ({self._pixels.syntax.name})."
        )


Frames: TypeAlias = "Pictures | Video"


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


def _read_compressed(pixels: PixelData, data: bytes, options: dict[str, Any]) -> Decoded:
    if pixels.syntax == uid.RLELossless:
        return _decompress(pixels, data, options, options["photometric_interpretation"])
    is_jpeg_2000 = pixels.syntax in uid.JPEG2000TransferSyntaxes
    stream = parse_jpeg_2000(data) if is_jpeg_2000 else parse_jpeg(data)
    check_size(stream.columns, stream.rows)
    return _decode_codestream(pixels, data, stream, options)


def _native_bits(options: dict[str, Any]) -> int:
    """In one frame."""
    halved = options["photometric_interpretation"] == "YBR_FULL_422"
    per_pixel = 2 if halved else options["samples_per_pixel"]
    return int(options["rows"] * options["columns"] * per_pixel * options["bits_allocated"])


def _read_native(pixels: PixelData, index: int, options: dict[str, Any]) -> Decoded:
    colour, bits = options["photometric_interpretation"], _native_bits(options)
    if (index + 1) * bits > 8 * pixels.length:
        raise UndecodableError(f"The pixel data ends before frame {index + 1} does.")
    if colour == "YBR_FULL_422" and 16 * pixels.length >= 3 * bits * options["number_of_frames"]:
        # A decompressor restored the chroma, and kept the label.
        options = options | {"photometric_interpretation": "YBR_FULL"}
        bits = _native_bits(options)
    source: BinaryIO = pixels.file
    if bits % 8 == 0 and pixels.syntax.is_little_endian:
        # pydicom would seek back after each frame, which is slow in a deflated file. It is left
        # the frames that may begin inside a byte, or inside a word that is swapped.
        source.seek(pixels.start + index * bits // 8)
        source, index = BytesIO(source.read(bits // 8)), 0
    else:
        source.seek(pixels.start)
    samples, _ = get_decoder(pixels.syntax).as_array(source, index=index, raw=True, **options)
    return Decoded(samples, colour, options["bits_stored"])


def _decode_codestream(
    pixels: PixelData, data: bytes, stream: Codestream, options: dict[str, Any]
) -> Decoded:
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
            return Decoded(*decode_jpeg(data, stream, colour), bits)
        if stream.lossy:
            raise UndecodableError("Lossy JPEG is decoded only with unsigned samples of 8 bits.")
        return Decoded(decode_lossless_jpeg(data, stream, signed), colour, bits)
    options = options | {"rows": stream.rows, "columns": stream.columns, "bits_stored": bits}
    return _decompress(pixels, data, options | {"planar_configuration": 0}, colour)


def _decompress(pixels: PixelData, data: bytes, options: dict[str, Any], colour: str) -> Decoded:
    options = options | {"number_of_frames": 1, "extended_offsets": None}
    samples, _ = get_decoder(pixels.syntax).as_array(
        encapsulate([data]), index=0, raw=True, decoding_plugin=_PLUGINS[pixels.syntax], **options
    )
    return Decoded(samples, colour, options["bits_stored"])
