"""Which packet of a video holds which frame.

A frame's number is its place in the order of display. That is counted, in one pass over the
packets, since times and frame rates mislead: recorders drop frames, pause and join streams.
"""

from array import array
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import av
import numpy as np

from haustra.arrays import I64, Bools
from haustra.catalog.clips import MAX_FRAMES
from haustra.errors import TooLargeError, UndecodableError
from haustra.file_store import write_cache
from haustra_dicom.video.containers import Container, Entry, Packet, is_mpeg2_b_picture

_NO_TIME = -(1 << 62)
_LONGEST_RUN = 17
"""Of B-frames with their anchor, that is held in memory."""


@dataclass(frozen=True, eq=False)
class Timeline:
    numbers: I64
    """Of each packet's frame, in the order of decoding. 0 for a packet that shows no new frame."""
    starts: I64
    """The packets at which decoding can begin."""
    entries: I64
    """An `Entry` for each of `starts`."""

    @cached_property
    def count(self) -> int:
        return int(self.numbers.max())

    @cached_property
    def start_numbers(self) -> I64:
        return np.maximum.accumulate(self.numbers[self.starts])

    @cached_property
    def present(self) -> Bools:
        """By number: False for a frame that was lost in transport."""
        return np.bincount(self.numbers) > 0

    @cached_property
    def reordered(self) -> Bools:
        """By number: whether it is decoded after a later frame, as B-frames are."""
        found = np.zeros(self.count + 1, np.bool_)
        found[self.numbers] = self.numbers < np.maximum.accumulate(self.numbers)
        return found

    @cached_property
    def delay(self) -> int:
        """How many frames a decoder must hold back to put them in order."""
        order = np.argsort(self.numbers[self.numbers > 0])
        return int((order - np.arange(len(order))).max())

    def anchor(self, number: int) -> int:
        """The first frame from `number` on that is not reordered."""
        return number + int(self.reordered[number : number + _LONGEST_RUN].argmin())

    def start_before(self, number: int) -> int:
        """The place in `starts` from which a frame is decoded."""
        return max(int(np.searchsorted(self.start_numbers, number, "right")) - 1, 0)

    def save(self, path: Path) -> None:
        np.savez(
            file := BytesIO(), **{each.name: getattr(self, each.name) for each in fields(self)}
        )
        write_cache(path, file.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as saved:
            return cls(**saved)
        return None


def scan(container: Container, claimed: int) -> Generator[None, None, Timeline]:
    """Read a container that was just opened to its end, with a pause after each packet.

    `claimed` is the header's number of frames, which only settles what the stream leaves open.
    """
    times, ranks, shown = array("q"), array("q"), array("b")
    starts: list[int] = []
    entries = array("q")
    order, fields_ = _Order(container, ranks), _Fields(container)
    position, last, broken = 0, None, False
    for index, packet in enumerate(container.packets()):
        if index == MAX_FRAMES:
            raise TooLargeError(f"The video has more than the limit of {MAX_FRAMES:,} frames.")
        position = position if packet.pos is None else packet.pos
        second_field = fields_.is_second(packet)
        if packet.is_keyframe and not second_field:
            entry = Entry(position, packet.dts or 0, container.mark(packet))
            if (entry.position, entry.mark) != last:
                last = entry.position, entry.mark
                starts.append(index)
                entries.extend(entry)
        times.append(_NO_TIME if packet.pts is None else packet.pts)
        shown.append(not (second_field or packet.is_discard))
        broken |= packet.is_corrupt and not container.is_mp4
        order.add(packet)
        yield
    order.finish()
    if not starts or not any(shown):
        raise UndecodableError("The video has no frame at which decoding can begin.")

    # Times may begin anew where streams were joined, which is always at a start.
    groups = np.searchsorted([] if container.is_mp4 else starts, np.arange(len(ranks)), "right")
    in_order = np.lexsort((np.array(ranks), groups))
    in_order = in_order[np.array(shown, np.bool_)[in_order]]
    numbers = np.zeros(len(ranks), np.int64)
    numbers[in_order] = _numbered(np.array(times)[in_order], in_order == starts[0], claimed, broken)
    return Timeline(numbers, np.array(starts), np.array(entries).reshape(-1, 3))


def _numbered(times: I64, first_start: Bools, claimed: int, broken: bool) -> I64:
    counted = np.arange(1, len(times) + 1)
    # A stream that was cut from a longer one begins with frames that cannot be decoded.
    if len(times) - (early := int(first_start.argmax())) == claimed:
        return np.maximum(counted - early, 0)
    # If header and clock agree on how many frames a broken stream lost, the rest keep their number.
    if broken and 1 < len(times) < claimed <= MAX_FRAMES and (gaps := np.diff(times)).min() > 0:
        steps = np.rint(gaps / np.median(gaps)).astype(np.int64)
        if steps.min() == 1 and steps.sum() + 1 == claimed:
            return np.cumsum([1, *steps])
    return counted


class _Order:
    """Gives each packet a rank, by which those between two starts sort into order of display."""

    def __init__(self, container: Container, ranks: "array[int]") -> None:
        self._container, self._ranks, self._count = container, ranks, 0

    def add(self, packet: Packet) -> None:
        container, ranks = self._container, self._ranks
        if container.is_bare:
            packet.pts = len(ranks)
            ranks.append(0)
            self._decode(packet)
        elif container.decoder.name == "mpeg2video" and not container.is_mp4:
            # Not every picture need have a time. A B-picture shows before the last other one.
            anchor = not is_mpeg2_b_picture(packet)
            self._count += anchor
            ranks.append(2 * self._count + anchor)
        else:
            self._count = self._count if packet.pts is None else packet.pts
            ranks.append(self._count)

    def finish(self) -> None:
        if self._container.is_bare:
            self._decode(None)

    def _decode(self, packet: "Packet | None") -> None:
        with suppress(av.FFmpegError):
            for frame in self._container.decoder.decode(packet):
                self._count += 1
                self._ranks[frame.pts or 0] = self._count


class _Fields:
    """Interlaced H.264 may give each field a packet, which then lasts half as long as a frame."""

    def __init__(self, container: Container) -> None:
        decoder, self._open = container.decoder, False
        # FFmpeg's AVFieldOrder: 0 is unknown, and 1 progressive.
        interlaced = decoder.name == "h264" and decoder.field_order > 1 and decoder.framerate
        seconds = 0.75 / float(decoder.framerate) if interlaced else 0
        self._longest = seconds / float(container.stream.time_base)

    def is_second(self, packet: Packet) -> bool:
        is_field = 0 < (packet.duration or 0) < self._longest
        second = is_field and self._open and not packet.is_keyframe
        self._open = is_field and not second
        return second
