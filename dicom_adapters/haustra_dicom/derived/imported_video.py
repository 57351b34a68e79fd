"""Wrap an MP4 file, byte for byte, as a Video Endoscopic Image (PS3.3 A.32.5)."""

import hashlib
import io
import struct
from collections.abc import Iterator
from contextlib import closing
from dataclasses import astuple

import av
from pydicom import Dataset, uid
from pydicom.tag import Tag

from haustra.errors import InvalidInputError, UndecodableError
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid, describe, encode
from haustra_dicom.encoding.fragments import ITEM
from haustra_dicom.encoding.pixel_data import credible_rate
from haustra_dicom.video.containers import Container

LONGEST_FRAGMENT = (1 << 32) - 2
_PIXEL_DATA = b"\xe0\x7f\x10\x00OB\0\0\xff\xff\xff\xff"
_END = b"\xfe\xff\xdd\xe0\0\0\0\0"
_AVC = "Constrained Baseline", "Baseline", "Main", "High"
_SYNTAXES = (
    # Codec, profiles, levels as FFmpeg gives them, and the syntax for one fragment and for many.
    ("h264", _AVC, range(42), uid.MPEG4HP41, uid.MPEG4HP41F),
    ("h264", _AVC, range(43), uid.MPEG4HP422D, uid.MPEG4HP422DF),
    ("hevc", ("Main",), range(154), uid.HEVCMP51, uid.HEVCMP51),
    ("hevc", ("Main 10",), range(154), uid.HEVCM10P51, uid.HEVCM10P51),
    ("mpeg2video", ("Simple", "Main"), range(8, 11), uid.MPEG2MPML, uid.MPEG2MPMLF),
    ("mpeg2video", ("Main",), range(4, 8), uid.MPEG2MPHL, uid.MPEG2MPHLF),
)
_METHODS = {"h264": "ISO_14496_10", "hevc": "ISO_23008_2", "mpeg2video": "ISO_13818_2"}
_ALLOWED = (
    "It takes H.264 up to High Profile and level 4.2 with square pixels, HEVC Main and Main 10 "
    "up to level 5.1, and MPEG-2 Main Profile."
)


def wrap_video(
    file: io.BufferedReader, study: ImportedStudy, number: int | None = None
) -> Iterator[bytes]:
    """The pieces of a Part 10 file. The same arguments give the same bytes."""
    dataset = describe(study)
    size = file.seek(0, io.SEEK_END)
    try:
        with closing(Container(file)) as container:
            _describe_video(dataset, container, size)
    except av.FFmpegError:
        raise UndecodableError("The video is damaged.") from None
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    dataset.InstanceNumber = number
    dataset.SeriesInstanceUID = derived_uid("series", study.study_uid)
    dataset.SOPInstanceUID = derived_uid("video", digest, *astuple(study), number)

    yield encode(dataset) + _PIXEL_DATA + _item(0)
    file.seek(0)
    for start in range(0, size, LONGEST_FRAGMENT):
        length = min(size - start, LONGEST_FRAGMENT)
        yield _item(length + length % 2)
        for done in range(0, length, 1 << 20):
            wanted = min(length - done, 1 << 20)
            if len(piece := file.read(wanted)) < wanted:
                raise InvalidInputError("The file became shorter while it was read.")
            yield piece
    yield bytes(size % 2) + _END


def _item(length: int) -> bytes:
    return ITEM + struct.pack("<I", length)


def _describe_video(dataset: Dataset, container: Container, size: int) -> None:
    decoder = container.decoder
    syntax = _syntax(container, fragmented=size > LONGEST_FRAGMENT)
    count = sum(not packet.is_discard for packet in container.packets())
    if not count or not (rate := credible_rate(float(container.stream.average_rate or 0))):
        raise UndecodableError("The video has no frames, or no credible frame rate.")
    index = container.stream.index_entries
    if index[-1].pos + index[-1].size > size:
        raise UndecodableError("The video is cut short.")
    dataset.SOPClassUID = uid.VideoEndoscopicImageStorage
    dataset.file_meta.TransferSyntaxUID = syntax
    region = Dataset()
    region.CodeValue, region.CodingSchemeDesignator = "122865005", "SCT"
    region.CodeMeaning = "Gastrointestinal tract"
    dataset.AnatomicRegionSequence = [region]
    dataset.NumberOfFrames, dataset.FrameIncrementPointer = count, Tag("FrameTime")
    dataset.FrameTime, dataset.CineRate = f"{1000 / rate:.6g}", round(rate)
    if container.input.streams.audio:
        dataset.MultiplexedAudioChannelsDescriptionCodeSequence = []
    dataset.Rows, dataset.Columns, dataset.SamplesPerPixel = decoder.height, decoder.width, 3
    dataset.PhotometricInterpretation = "YBR_PARTIAL_420"
    bits = (16, 10, 9) if syntax == uid.HEVCM10P51 else (8, 8, 7)
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = bits
    dataset.PixelRepresentation = dataset.PlanarConfiguration = 0
    if decoder.name == "mpeg2video" and container.aspect not in (0, 1):
        shape = container.stream.sample_aspect_ratio or decoder.sample_aspect_ratio
        dataset.PixelAspectRatio = [shape.denominator, shape.numerator]
    dataset.LossyImageCompression = "01"
    dataset.LossyImageCompressionMethod = _METHODS[decoder.name]
    dataset.LossyImageCompressionRatio = f"{3 * decoder.width * decoder.height * count / size:.2f}"


def _syntax(container: Container, *, fragmented: bool) -> uid.UID:
    """PS3.5 8.2.5 to 8.2.11."""
    decoder = container.decoder
    if not container.is_mp4:
        raise InvalidInputError("The file is named as an MP4 file, but is none.")
    square = container.aspect in (0, 1)
    for codec, profiles, levels, whole, in_parts in _SYNTAXES:
        fits = (decoder.name, decoder.profile in profiles, decoder.level in levels)
        if fits == (codec, True, True) and (square or codec == "mpeg2video"):
            return in_parts if fragmented else whole
    level = {"h264": decoder.level / 10, "hevc": decoder.level / 30}.get(decoder.name)
    found = [
        f"{decoder.name} in profile {decoder.profile}",
        *([f"at level {level:.1f}"] if level else []),
        *([] if square else ["with pixels that are not square"]),
    ]
    raise InvalidInputError(f"DICOM has no transfer syntax for {' '.join(found)}. {_ALLOWED}")
