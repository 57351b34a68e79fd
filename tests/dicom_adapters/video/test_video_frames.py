"""Every frame of a video comes back under its true number, in true colour."""

import random
import struct
import subprocess
import sys
from fractions import Fraction
from io import BytesIO
from itertools import pairwise

import av
import numpy as np
import pytest
from pydicom.encaps import encapsulate

from harness import videos
from harness.fields import field_coded
from harness.objects import image, saved
from harness.videos import counting, encode, number_on, numbered, video
from haustra.errors import TooLargeError, UndecodableError
from haustra.features.image_files import encode_jpeg
from haustra_dicom.pixels.aspect import pixel_aspect
from haustra_dicom.pixels.frames import open_frames, read_frames

STREAMS = [
    *(("mpeg2video", container) for container in ("mpegts", "vob", "mpeg2video", "mp4")),
    *(("libx264", container) for container in ("mp4", "mpegts", "h264")),
    *(("libx265", container) for container in ("mp4", "mpegts", "hevc")),
]
FRAMES = [numbered(number) for number in range(1, 41)]


def readable(path, numbers):
    """The number on each frame that can be read, by the number asked for."""
    found = {}
    for number in numbers:
        try:
            [rgb] = read_frames(path, [number])
        except UndecodableError:
            continue
        found[number] = number_on(rgb)
    return found


def assert_true_numbers(path, count):
    rising = list(range(1, count + 1))
    for asked in rising, rising[::7], random.Random(0).sample(rising, count):
        assert [number_on(rgb) for rgb in read_frames(path, asked)] == asked
    with pytest.raises(UndecodableError, match=f"no frame {count + 1}: the object has {count}"):
        next(read_frames(path, [count + 1]))


def packets_of(data):
    with av.open(BytesIO(data)) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(("codec", "container"), STREAMS)
def test_frames_have_their_true_numbers(tmp_path, codec, container):
    [path] = saved(tmp_path, video(counting(codec, container), 50, codec, fragment=1000))
    assert_true_numbers(path, 50)


@pytest.mark.parametrize("codec", videos.SYNTAXES)
def test_the_streams_that_are_tested_have_open_gops(codec):
    packets = packets_of(counting(codec, "mp4"))
    assert any(a.is_keyframe and b.pts < a.pts for a, b in pairwise(packets))


@pytest.mark.parametrize(
    "how",
    [
        {"times": [at + 9 * (at // 7) for at in range(40)]},
        {"times": [at + 9 * (at // 7) for at in range(40)], "container": "mpegts"},
        {"times": [(1 << 33) // 3600 - 20 + at for at in range(40)], "container": "mpegts"},
        {"mux": {"movflags": "frag_keyframe+empty_moov"}},
        {"options": {"x264-params": "keyint=12:interlaced=1"}, "container": "mpegts"},
        {"options": {"x264-params": "keyint=12:intra-refresh=1"}, "container": "mpegts"},
        {"options": {"x264-params": "keyint=infinite:scenecut=0"}},
        {"options": {"x264-params": "keyint=1"}},
        {"codec": "libx265", "pix_fmt": "yuv420p10le"},
    ],
)
def test_numbers_do_not_depend_on_how_it_was_recorded(tmp_path, how):
    assert_true_numbers(*saved(tmp_path, video(encode(FRAMES, **how), 40)), 40)


def test_two_fields_are_one_frame(tmp_path):
    data = field_coded(FRAMES[:12])
    assert len(packets_of(data)) == 24
    [path] = saved(tmp_path, video(data, 12))
    assert_true_numbers(path, 12)
    with open_frames(path) as frames:
        assert frames.rate == 25


def test_joined_streams_count_on(tmp_path):
    data = b"".join(encode(part, container="mpegts") for part in (FRAMES[:20], FRAMES[20:]))
    assert_true_numbers(*saved(tmp_path, video(data, 40)), 40)


def test_a_stream_may_begin_long_before_its_first_frame_that_decodes(tmp_path):
    long_gops = {"x264-params": "keyint=60:scenecut=0"}
    data = encode(FRAMES + FRAMES[:20] + FRAMES[:10], container="mpegts", options=long_gops)
    first, _, _, fourth, *_ = packets_of(data)
    assert_true_numbers(*saved(tmp_path, video(data[: first.pos] + data[fourth.pos :], 10)), 10)


def test_the_picture_may_begin_long_after_the_sound(tmp_path):
    with av.open(file := BytesIO(), "w", "mpegts") as output:
        picture = output.add_stream("libx264", 25, width=videos.WIDTH, height=videos.HEIGHT)
        sound = output.add_stream("mp2", 48000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 300_000), np.int16), "s16", "stereo")
        silence.sample_rate, silence.pts = 48000, 0
        output.mux(sound.encode(silence))
        for at, rgb in enumerate(FRAMES[:5]):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = 50 + at
            output.mux(picture.encode(frame))
        output.mux(picture.encode())
    assert_true_numbers(*saved(tmp_path, video(file.getvalue(), 5)), 5)


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    data = encode([numbered(4000)] * 5 + FRAMES, times=range(-5, 40))
    assert_true_numbers(*saved(tmp_path, video(data, 40)), 40)


@pytest.mark.parametrize("claimed", [None, 1, 49, 2_000_000_000])
def test_the_stream_and_not_the_header_says_how_many_frames_there_are(tmp_path, claimed):
    assert_true_numbers(*saved(tmp_path, video(counting(), claimed)), 50)


@pytest.mark.parametrize("codec", videos.SYNTAXES)
@pytest.mark.parametrize(("matrix", "span"), [(2, 0), (1, 1), (6, 1), (9, 1), (1, 2), (5, 2)])
def test_true_colour(tmp_path, codec, matrix, span):
    if (codec, span) == ("mpeg2video", 2):
        span = 1  # It has no full range.
    colours = np.array([[[200, 80, 60], [20, 200, 90]], [[8, 8, 8], [245, 245, 245]]], np.uint8)
    rgb = colours.repeat(32, 0).repeat(32, 1)
    [path] = saved(tmp_path, video(encode([rgb], codec, colorspace=matrix, color_range=span), 1))
    with open_frames(path) as frames:
        found = np.array([frames.rgb(1)[16::32, 16::32], frames.rgb(1, 32)[8::16, 8::16]], int)
    assert np.abs(found - colours).max() <= 3


def test_colour_follows_the_published_equations(tmp_path):
    """BT.709's 75% green bar is Y 133, Cb 63 and Cr 52, with no help from the encoder's matrix."""
    planes = np.repeat(np.array([133, 63, 52], np.uint8), [4096, 1024, 1024]).reshape(96, 64)
    with av.open(file := BytesIO(), "w", "mp4") as output:
        stream = output.add_stream("libx264", 25, {"crf": "1"}, width=64, height=64)
        stream.codec_context.colorspace = 1
        output.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")), *stream.encode()]
        )
    [rgb] = read_frames(*saved(tmp_path, video(file.getvalue(), 1)), [1])
    assert np.abs(rgb[32, 32] - np.array([0, 191, 0])).max() <= 2


def test_the_aspect_is_the_streams(tmp_path):
    wide = encode(FRAMES[:2], container="mpegts", sample_aspect_ratio=Fraction(4, 3))
    told, untold = (video(data, 2, PixelAspectRatio=[1, 2]) for data in (wide, counting()))
    assert [*map(pixel_aspect, saved(tmp_path, told, untold))] == pytest.approx([4 / 3, 2])


@pytest.mark.parametrize("container", ["mp4", "mpegts"])
@pytest.mark.parametrize("codec", videos.SYNTAXES)
def test_damage_costs_one_gop_and_moves_no_number(tmp_path, codec, container):
    data = bytearray(counting(codec, container))
    packets = packets_of(data)
    hit = [at for at, packet in enumerate(packets) if packet.is_keyframe][2]
    start, end = packets[hit].pos + 376, packets[hit + 2].pos + 188
    data[start:end] = bytes(end - start)
    [path] = saved(tmp_path, video(bytes(data), 50, codec))
    for order in range(1, 51), range(50, 0, -1):
        found = readable(path, order)
        assert found.keys() >= {*range(1, 21), *range(37, 51)}
        if (codec, container) == ("libx265", "mp4"):  # Nothing there notices a spoilt slice.
            found = {number: found[number] for number in found if not 21 <= number < 37}
        assert 25 not in found
        assert list(found) == list(found.values())


def test_a_file_that_is_cut_short_keeps_its_start(tmp_path):
    [path] = saved(tmp_path, video(counting(container="mpegts"), 50))
    path.write_bytes(path.read_bytes()[:-5000])
    found = readable(path, range(1, 51))
    assert found.keys() >= {*range(1, 34)}
    assert 50 not in found
    assert list(found) == list(found.values())


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: counting()[:-1500], "cut short before its index"),
        (lambda: b"ffconcat version 1.0\nfile other.mp4\n", "no MP4 file or MPEG stream"),
        (lambda: encode(FRAMES[:2], "mpeg4"), "is mpeg4, and DICOM has only"),
    ],
)
def test_what_cannot_be_opened_says_why(tmp_path, data, reason):
    with pytest.raises(UndecodableError, match=reason):
        next(read_frames(*saved(tmp_path, video(data(), 1)), [1]))


@pytest.mark.parametrize("claimed", [70, 65, 900])
@pytest.mark.parametrize(("parts", "table"), [(1, False), (2, False), (2, True)])
def test_a_long_multi_frame_object_is_counted_too(tmp_path, claimed, parts, table):
    frames = [encode_jpeg(numbered(number)) for number in range(1, 71)]
    clip = image(NumberOfFrames=claimed)
    clip.PixelData = encapsulate(frames, parts, table)
    assert_true_numbers(*saved(tmp_path, clip), 70)


CAPPED = """
import pathlib, re, resource, sys
import haustra_dicom.video.pool
from haustra.errors import InvalidInputError
from haustra_dicom.pixels.frames import read_frames

used = int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (100 << 20),) * 2)
for name in sys.argv[1:]:
    try:
        next(read_frames(pathlib.Path(name), [1]))
    except InvalidInputError as error:
        print(error)
"""


def test_huge_claims_are_refused_under_a_cap_on_memory(tmp_path):
    mpeg2 = counting("mpeg2video", "mpeg2video")
    huge_frames = mpeg2.replace(mpeg2[:7], b"\0\0\1\xb3\xff\x0f\xf0")
    endless = bytearray(counting())
    struct.pack_into(">II", endless, endless.index(b"stsz") + 8, 1, 150_000_000)
    jpeg = bytearray(encode_jpeg(FRAMES[0]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    picture = image()
    picture.PixelData = encapsulate([bytes(jpeg)])
    claims = [
        video(counting(), 50, Rows=30_000, Columns=30_000),
        video(huge_frames, 50, "mpeg2video"),
        video(bytes(endless), 50),
        image(Rows=65_535, Columns=65_535),
        picture,
    ]
    command = [sys.executable, "-c", CAPPED, *saved(tmp_path, *claims)]
    reasons = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ["the limit of" in line for line in reasons.splitlines()] == [True] * 5, reasons


def test_a_frame_that_grows_too_large_in_mid_stream_is_not_decoded(tmp_path):
    first = counting("mpeg2video", "mpeg2video")
    data = first + first.replace(first[:7], b"\0\0\1\xb3\xff\x0f\xf0")
    [path] = saved(tmp_path, video(data, 100, "mpeg2video"))
    assert readable(path, [1, 30, 51, 80]) == {1: 1, 30: 30}
    with pytest.raises(TooLargeError, match="4096×4096"):
        next(read_frames(*saved(tmp_path, video(first, 50, Rows=4096, Columns=4096)), [1]))
