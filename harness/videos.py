"""Videos whose frames carry their own number, and DICOM objects around them."""

from fractions import Fraction
from functools import cache
from io import BytesIO

import av
import cv2
import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate

from harness.objects import image, rendered

WIDTH, HEIGHT = 192, 160
_BITS, _CELL = 12, 16
SYNTAXES = {"mpeg2video": uid.MPEG2MPMLF, "libx264": uid.MPEG4HP41F, "libx265": uid.HEVCMP51}
_OPEN_GOPS = {
    "mpeg2video": {"g": "12", "bf": "2", "qmax": "3", "b": "2M", "sc_threshold": "1000000000"},
    "libx264": {
        "preset": "veryfast",
        "crf": "18",
        "x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1",
    },
    "libx265": {
        "preset": "ultrafast",
        "crf": "18",
        "x265-params": "keyint=12:scenecut=0:bframes=4:open-gop=1:log-level=none:pools=none",
    },
}


def numbered(number, rgb=None):
    """A frame with its number in a row of black and white cells, below a picture."""
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    frame[:-_CELL] = (rendered(0) if rgb is None else rgb)[: HEIGHT - _CELL, :WIDTH]
    frame[-_CELL:] = np.repeat(number >> np.arange(_BITS) & 1, _CELL)[:, None] * 255
    return frame


def number_on(rgb):
    cells = rgb[-_CELL // 2, _CELL // 2 :: _CELL, 1] > 127
    return int(cells @ (1 << np.arange(_BITS)))


def blurred(rgb, sigma=4):
    return cv2.GaussianBlur(rgb, (0, 0), sigma)


def encode(frames, codec="libx264", container="mp4", *, options=None, times=None, mux=None, **set_):
    """RGB frames as a video with B-frames and open GOPs. `set_` goes to the encoder."""
    file = BytesIO()
    with av.open(file, "w", container, options=mux or {}) as output:
        stream = output.add_stream(codec, 25, options=_OPEN_GOPS.get(codec, {}) | (options or {}))
        encoder = stream.codec_context
        encoder.thread_count = 1
        for at, rgb in enumerate(frames):
            if not at:
                encoder.height, encoder.width, encoder.pix_fmt = *rgb.shape[:2], "yuv420p"
                for name, value in set_.items():
                    setattr(encoder, name, value)
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
                format=encoder.pix_fmt,
                dst_colorspace={1: "itu709", 9: "bt2020"}.get(encoder.colorspace, "itu601"),
                dst_color_range=encoder.color_range or 1,
            )
            frame.pts, frame.time_base = times[at] if times else at, Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


@cache
def counting(codec="libx264", container="mp4", count=50):
    return encode(map(numbered, range(1, count + 1)), codec, container)


SCENE = 24
SHARP = range(9, 15)
"""The frames of each scene that are in focus, counted from 1."""


@cache
def scenes(sites=(0, 1, 2), codec="libx264", container="mp4"):
    """Each site for `SCENE` frames, out of focus for all but `SHARP`."""
    return encode(scene_frames(sites), codec, container)


def scene_frames(sites):
    shots = [
        rendered(site) if at in SHARP else blurred(rendered(site), 1.5 if at % 2 else 5)
        for site in sites
        for at in range(1, SCENE + 1)
    ]
    return [numbered(number, rgb) for number, rgb in enumerate(shots, 1)]


def video(data, frames, codec="libx264", exam="exam", fragment=None, **elements):
    """A Video Endoscopic Image of a stream, in one fragment or in many of that many bytes."""
    described = {
        "SOPClassUID": uid.VideoEndoscopicImageStorage,
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[exam, data[-4096:].hex(), str(frames)]),
        "PhotometricInterpretation": "YBR_PARTIAL_420",
        "NumberOfFrames": frames,
        "Rows": HEIGHT,
        "Columns": WIDTH,
    }
    dataset = image(0, exam, **described | elements)
    dataset.file_meta.TransferSyntaxUID = SYNTAXES[codec]
    step = fragment or len(data)
    parts = [data[at : at + step] for at in range(0, len(data), step)]
    dataset.PixelData = encapsulate(parts, has_bot=False)
    return dataset
