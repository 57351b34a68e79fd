"""Any frame of a video by its number, for as little decoding as that takes."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from haustra.arrays import U8
from haustra.errors import UndecodableError
from haustra_dicom.encoding.fragments import Fragments
from haustra_dicom.encoding.pixel_data import check_number, credible_rate, open_pixel_data
from haustra_dicom.video.containers import Container, Entry, Packet, check_video_size
from haustra_dicom.video.timeline import Timeline, scan

# By ITU-T H.273's code. A stream that names none is BT.601, as YBR_PARTIAL_420 is defined
# (PS3.3 C.7.6.3.1.2).
_MATRICES = {1: Colorspace.ITU709, 4: Colorspace.FCC, 7: Colorspace.SMPTE240M, 9: Colorspace.BT2020}
# Without the last two, every channel comes out a level or more too dark.
_EXACT = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_REFRESH_STARTS = 3
"""A start may only begin a gradual refresh, which shows no frame until this many more."""
_LOST = 64
"""A frame that has not come out when one so much later goes in never will."""


class Video:
    """An open video. Frames are quickest in rising order. It is for one thread at a time."""

    def __init__(self, path: Path, kept_timeline: Path | None) -> None:
        with ExitStack() as stack:
            pixels = stack.enter_context(open_pixel_data(path))
            check_video_size(pixels.header.get("Columns") or 0, pixels.header.get("Rows") or 0)
            self._container = container = Container(Fragments(pixels))
            stack.callback(container.close)
            self.close = stack.pop_all().close
        self.claimed = pixels.claimed_frames
        self.aspect = container.aspect
        stream, own = container.stream, container.decoder.framerate
        rate = stream.average_rate if container.is_mp4 else own or stream.guessed_rate
        self.rate = credible_rate(float(rate or 0)) or pixels.frame_rate

        self._kept_timeline = kept_timeline
        self._timeline = Timeline.load(kept_timeline) if kept_timeline else None
        self._scan: Generator[None, None, Timeline] = scan(container, self.claimed)
        self._scaler = VideoReformatter()
        self._packets: Iterator[Packet] = iter(())
        self._drained = True
        self._next = self._last = 0
        """The next packet's place, and the last frame that was asked for."""
        self._ready: dict[int, av.VideoFrame] = {}
        self._damaged: set[int] = set()
        self._shown: av.VideoFrame | None = None

    def prepare(self, deadline: float) -> bool:
        """Count frames until a moment of `time.monotonic`. True once all are counted."""
        while not self._timeline:
            try:
                next(self._scan)
            except StopIteration as end:
                self._timeline = end.value
                if self._kept_timeline:
                    with suppress(OSError):  # It can be counted again.
                        end.value.save(self._kept_timeline)
            if time.monotonic() > deadline:
                break
        return self.is_counted

    @property
    def is_counted(self) -> bool:
        return self._timeline is not None

    @property
    def timeline(self) -> Timeline:
        self.prepare(np.inf)
        assert self._timeline
        return self._timeline

    @property
    def count(self) -> int:
        return self.timeline.count

    def start_from(self, number: int) -> int:
        """The first frame from `number` on that needs no other, or one past the end."""
        starts = self.timeline.start_numbers
        at = np.searchsorted(starts, number)
        return int(starts[at]) if at < len(starts) else self.count + 1

    def rgb(self, number: int, height: int | None = None) -> U8:
        """(H, W, 3) in true colour. With a `height`, no taller than that."""
        if not self._shown or self._shown.pts != number:
            self._shown = self._frame(number)
        frame = self._shown
        scale = min(height / frame.height, 1) if height else 1
        picture = self._scaler.reformat(
            frame,
            max(round(frame.width * scale), 1),
            max(round(frame.height * scale), 1),
            "rgb24",
            src_colorspace=_MATRICES.get(frame.colorspace, Colorspace.ITU601),
            interpolation=_EXACT,
            threads=1,
        )
        return np.array(picture.to_ndarray(), np.uint8)

    def _frame(self, number: int) -> av.VideoFrame:
        timeline = self.timeline
        check_number(number, timeline.count)
        start = timeline.start_before(number)
        # The frame may follow from any of these, since a B-frame follows from a later one too.
        sources = range(min(timeline.start_numbers[start], number), timeline.anchor(number) + 1)
        frame = None
        if timeline.present[sources.start : sources.stop].all():
            sought = number <= self._last or timeline.starts[start] > self._next
            sought |= self._drained and number not in self._ready
            if sought:
                self._seek(start)
            frame = self._decode(number, sources[-1], alone=sought and len(sources) == 1)
            if frame is None and start and self._damaged.isdisjoint(sources):
                self._seek(max(start - _REFRESH_STARTS, 0))
                frame = self._decode(number, sources[-1], alone=False)
        # A decoder hides damage as well as it can, and what follows from it shows a smear.
        if frame is None or frame.is_corrupt or not self._damaged.isdisjoint(sources):
            raise UndecodableError(f"Frame {number} is damaged, or follows from one that is.")
        return frame

    def _seek(self, start: int) -> None:
        timeline, decoder = self.timeline, self._container.decoder
        self._packets = self._container.packets_from(Entry(*timeline.entries[start].tolist()))
        self._next, self._drained = int(timeline.starts[start]), False
        self._ready.clear()
        self._damaged.clear()
        if decoder.name == "h264":  # Where the stream does not say, FFmpeg learns by losing frames.
            decoder.reorder_depth = max(decoder.reorder_depth, min(timeline.delay, 16))

    def _decode(self, number: int, until: int, *, alone: bool) -> av.VideoFrame | None:
        """Decode until frame `until` is out, which with `alone` is at once, not some frames on."""
        numbers, decoder = self.timeline.numbers, self._container.decoder
        self._last, fed = number, False
        while True:
            self._ready = {its: frame for its, frame in self._ready.items() if its >= number}
            if self._drained or max(self._ready, default=0) >= until:
                return self._ready.get(number)
            its = int(numbers[self._next]) if self._next < len(numbers) else -1
            enough = not 0 <= its <= until + _LOST or (alone and fed and its)
            packet = None if enough else next(self._packets, None)
            if packet is None:
                self._drained = True
            else:
                self._next, packet.pts, fed = self._next + 1, its, True
                # HEVC's mark of a frame that none follows from holds only in its temporal layer.
                if its and decoder.name != "hevc":
                    decoder.skip_frame = "NONREF" if its < number else "DEFAULT"
            self._feed(packet)

    def _feed(self, packet: "Packet | None") -> None:
        damaged = [packet.pts] if packet and packet.is_corrupt else []
        try:
            for frame in self._container.decoder.decode(packet):
                self._ready[frame.pts or 0] = frame
                damaged += [frame.pts] if frame.is_corrupt else []
        except av.FFmpegError:
            damaged += [packet.pts] if packet else []
        # Whether a B-frame is decoded depends on what was asked before, so its damage is its own.
        self._damaged.update(n for n in damaged if n and not self.timeline.reordered[n])
