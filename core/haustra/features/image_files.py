"""JPEG and PNG files to and from arrays."""

import struct
from io import BytesIO

import cv2
import numpy as np
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from haustra.arrays import U8
from haustra.errors import TooLargeError, UndecodableError

MAX_PIXELS = 40_000_000
"""The most pixels in one picture or frame. 8K video has 33 million."""

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)
"""What Pillow's parsers raise on a damaged file."""


def check_size(width: int, height: int) -> None:
    """Refuse an image by the size that its header claims, before memory is spent on it."""
    if width * height > MAX_PIXELS:
        raise TooLargeError(
            f"The image is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels."
        )


def open_picture(data: bytes) -> Image.Image:
    """Parse a JPEG or PNG file's header and check its size, without decoding its pixels."""
    if not data.startswith((_JPEG_SIGNATURE, _PNG_SIGNATURE)):
        raise UndecodableError("The file is neither a JPEG nor a PNG picture.")
    # Image.open would apply Pillow's own limit first, with a warning and another error.
    parse = JpegImageFile if data.startswith(_JPEG_SIGNATURE) else PngImageFile
    try:
        image = parse(BytesIO(data))
    except _DAMAGE as error:
        raise UndecodableError("The picture's header is damaged or not supported.") from error
    check_size(*image.size)
    return image


def decode_picture(data: bytes) -> U8:
    """A JPEG or PNG file as (H, W, 3) RGB, upright, with what is transparent shown as black."""
    image = open_picture(data)
    try:
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(_as_rgb(image), np.uint8)
    except _DAMAGE as error:
        raise UndecodableError("The picture is damaged or cut short.") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":
        # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode_png(image: U8) -> bytes:
    """An (H, W) grey or (H, W, 3) RGB image as a PNG file, favouring speed over size."""
    return _encode(".png", image, [])


def encode_jpeg(rgb: U8, quality: int = 90) -> bytes:
    """An (H, W, 3) RGB image as a baseline JPEG file."""
    return _encode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])


def _encode(extension: str, image: U8, options: list[int]) -> bytes:
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(extension, pixels, options)[1].tobytes()
