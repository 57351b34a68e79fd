"""A second of a clip at a time, in the one form that every browser plays: H.264 in MP4."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from haustra.errors import UndecodableError
from haustra_dicom.pixels.frames import Frames

HEIGHT = 720
_ENCODER = {"preset": "ultrafast", "tune": "zerolatency", "crf": "21"}
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof+frag_keyframe"}
# ITU-T H.273: BT.709's matrix and primaries with sRGB's curve, so it looks as a frame's PNG does.
_BT709, _SRGB, _LIMITED = 1, 13, 1


def segment(frames: Frames, numbers: range, rate: float, avoided: Sequence[range] = ()) -> bytes:
    """A fragmented MP4 file, whose time starts at 0. An unreadable frame repeats the one before."""
    frames.prepare(np.inf)
    shown = Fraction(rate / numbers.step).limit_denominator(1001)
    scaler = VideoReformatter()
    with av.open(file := BytesIO(), "w", "mp4", container_options=_FRAGMENTED) as output:
        stream = output.add_stream("libx264", shown, _ENCODER)
        encoder = stream.codec_context
        encoder.colorspace = encoder.color_primaries = _BT709
        encoder.color_trc, encoder.color_range, encoder.thread_count = _SRGB, _LIMITED, 1
        rgb = np.zeros((HEIGHT // 2, HEIGHT // 2, 3), np.uint8)
        for at, number in enumerate(numbers):
            if not any(number in span for span in avoided):
                with suppress(UndecodableError):
                    rgb = frames.rgb(number, HEIGHT)
            if not at:
                encoder.height, encoder.width = (side + side % 2 for side in rgb.shape[:2])
            frame = scaler.reformat(
                av.VideoFrame.from_ndarray(rgb, "rgb24"),
                width=encoder.width,
                height=encoder.height,
                format="yuv420p",
                dst_colorspace="itu709",
                dst_color_range=_LIMITED,
                threads=1,
            )
            frame.pts, frame.time_base = at, 1 / shown
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()
