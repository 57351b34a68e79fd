"""Opening a video's container, within limits, and stepping through its packets."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import av

from haustra.catalog.clips import MAX_FRAMES
from haustra.errors import TooLargeError, UndecodableError

MAX_PIXELS = 4096 * 2304
"""In a frame of video, of which a decoder holds up to 16. DICOM's largest is 4096×2160."""

_CODECS = "mpeg2video", "h264", "hevc"
_PICTURE_START = b"\0\0\1\0"
_OPTIONS = {
    # Playlists and the like would have FFmpeg open other files and addresses.
    "format_whitelist": "mov,mpegts,mpeg,mpegvideo,h264,hevc",
    "protocol_whitelist": "none",
    "max_streams": "32",
}
# A stream may begin with sound alone, or seconds before a frame that decodes by itself.
_SHORT_LOOK = {"analyzeduration": "500000"}
_LONG_LOOK = {"analyzeduration": "60000000", "probesize": str(32 << 20)}
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS), "threads": "1"}
_SLACK = 1 << 20
_PARENT_BOXES = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf"
_SAMPLE_COUNTS = {b"stsz": 8, b"stz2": 8, b"trun": 4}
_MOST_SAMPLES = 3 * MAX_FRAMES
"""Sound counts too."""

Packet: TypeAlias = "av.Packet[Any]"


class Entry(NamedTuple):
    """How to find a packet again."""

    position: int
    time: int
    mark: int


class Container:
    """The first video stream of an MP4 file or an MPEG transport, program or elementary stream."""

    def __init__(self, file: BinaryIO | io.RawIOBase) -> None:
        size = file.seek(0, io.SEEK_END)
        if not size:
            raise UndecodableError("The video is empty.")
        if _count_samples(file, 0, size) > _MOST_SAMPLES:
            raise TooLargeError(f"The video claims more than the limit of {MAX_FRAMES:,} frames.")
        try:
            self.input, self.stream = _open(file, _SHORT_LOOK)
        except UndecodableError:
            self.input, self.stream = _open(file, _LONG_LOOK)
        self.decoder = self.stream.codec_context
        self.decoder.options, self.decoder.thread_count = {**_DECODER_OPTIONS}, 1
        self.is_mp4 = "mp4" in self.input.format.name
        self.is_bare = self.input.format.name in _CODECS
        """H.264 or HEVC in no container, against the standard, and so with no times."""

    def close(self) -> None:
        self.input.close()

    @property
    def aspect(self) -> float:
        """A pixel's width over its height, or 0 if the stream does not say."""
        return float(self.stream.sample_aspect_ratio or self.decoder.sample_aspect_ratio or 0)

    def packets(self) -> Iterator[Packet]:
        """In the order of decoding, until the stream ends or breaks off."""
        with suppress(av.InvalidDataError, av.EOFError):
            yield from (packet for packet in self.input.demux(self.stream) if packet.size)

    def packets_from(self, entry: Entry) -> Iterator[Packet]:
        if self.is_mp4:
            self.input.seek(entry.time, stream=self.stream)
        else:
            self.input.seek(entry.position, unsupported_byte_offset=True)
        self.decoder.flush_buffers()
        # A seek may land earlier, even inside a picture.
        for packet in (packets := self.packets()):
            position = entry.position if packet.pos is None else packet.pos
            if position >= entry.position and self.mark(packet) == entry.mark:
                return chain([packet], packets)
            if position > entry.position + _SLACK:
                break
        return iter(())

    def mark(self, packet: Packet) -> int:
        data = bytes(packet)
        start = data.find(_PICTURE_START) if self.decoder.name == "mpeg2video" else 0
        return zlib.crc32(data[max(start, 0) :])


def is_mpeg2_b_picture(packet: Packet) -> bool:
    """By its picture_coding_type (ITU-T H.262 6.2.3)."""
    head = bytes(memoryview(packet)[:4096]).partition(_PICTURE_START)[2]
    return len(head) > 1 and head[1] >> 3 & 7 == 3


def check_video_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLargeError(
            f"The video is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels."
        )


def _open(
    file: BinaryIO | io.RawIOBase, look: dict[str, str]
) -> tuple["av.container.InputContainer", av.VideoStream]:
    file.seek(0)
    try:
        container = av.open(
            file,
            "r",
            options=_DECODER_OPTIONS | {"skip_frame": "nokey"},
            container_options=_OPTIONS | look,
            buffer_size=1 << 16,
        )
    except av.FFmpegError:
        raise UndecodableError(
            "The video is no MP4 file or MPEG stream, or is cut short before its index."
        ) from None
    try:
        return container, _checked_stream(container)
    except BaseException:
        container.close()
        raise


def _checked_stream(container: "av.container.InputContainer") -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise UndecodableError("The file holds no video stream.")
    decoder = stream.codec_context
    if decoder.name not in _CODECS:
        name = decoder.codec.canonical_name
        raise UndecodableError(f"The video is {name}, and DICOM has only MPEG-2, H.264 and HEVC.")
    check_video_size(decoder.width, decoder.height)
    if not decoder.width:
        raise UndecodableError(
            f"The video's start is damaged, or claims over the limit of {MAX_PIXELS:,} pixels."
        )
    for other in container.streams:
        if other.index != stream.index:
            other.discard = av.stream.Discard.all
    return stream


def _count_samples(file: BinaryIO | io.RawIOBase, start: int, end: int, depth: int = 0) -> int:
    """What an MP4 file's tables claim (ISO/IEC 14496-12). FFmpeg allocates for each one."""
    count = 0
    while start + 8 <= end and count <= _MOST_SAMPLES:
        file.seek(start)
        head = (file.read(28) or b"").ljust(28, b"\0")
        size, kind, large = struct.unpack_from(">I4sQ", head)
        body = 16 if size == 1 else 8
        size = large if size == 1 else size or end - start
        if size < body:
            break
        if kind == b"cmov":
            raise UndecodableError("The video is a QuickTime file with a compressed index.")
        if kind in _PARENT_BOXES and depth < 10:
            count += _count_samples(file, start + body, min(start + size, end), depth + 1)
        elif kind in _SAMPLE_COUNTS:
            count += struct.unpack_from(">I", head, body + _SAMPLE_COUNTS[kind])[0]
        count += 1  # Which bounds this walk too.
        start += size
    return count
