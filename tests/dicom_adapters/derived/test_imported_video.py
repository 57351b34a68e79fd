"""`haustra import` wraps MP4 files as they are."""

import subprocess
from fractions import Fraction

import av
import pytest
from click.testing import CliRunner
from pydicom import dcmread, uid
from pydicom.encaps import generate_fragments

from harness.videos import counting, encode, number_on, numbered
from haustra_dicom.derived import imported_video
from haustra_dicom.pixels.frames import read_frames
from haustra_server.cli import main

FRAMES = [numbered(number) for number in range(1, 4)]


def imported(folder, data, name="exam 7.MP4"):
    """The command's result, and the files that are then stored."""
    (folder / name).write_bytes(data)
    command = ["import", str(folder / name), "--patient-id", "P1", "--date", "2024-03-04"]
    result = CliRunner().invoke(main, command, env={"HAUSTRA_DATA": str(folder / "data")})
    return result, list(folder.glob("data/objects/*/*"))


@pytest.mark.parametrize(
    ("how", "syntax"),
    [
        ({}, uid.MPEG4HP41),
        ({"options": {"level": "4.2"}}, uid.MPEG4HP422D),
        ({"mux": {"movflags": "frag_keyframe+empty_moov"}}, uid.MPEG4HP41),
        ({"codec": "libx265"}, uid.HEVCMP51),
        ({"codec": "libx265", "pix_fmt": "yuv420p10le"}, uid.HEVCM10P51),
        ({"codec": "mpeg2video"}, uid.MPEG2MPML),
    ],
)
def test_an_mp4_file_is_stored_unchanged_as_valid_dicom(tmp_path, how, syntax):
    data = encode(FRAMES, **how)
    _, [path] = imported(tmp_path, data)
    dataset = dcmread(path)
    assert dataset.file_meta.TransferSyntaxUID == syntax
    assert dataset.SOPClassUID == uid.VideoEndoscopicImageStorage
    assert (dataset.NumberOfFrames, dataset.FrameTime, dataset.InstanceNumber) == (3, 40, 7)
    assert [*generate_fragments(dataset.PixelData)] == [b"", data + bytes(len(data) % 2)]
    assert [*map(number_on, read_frames(path, [3, 1]))] == [3, 1]
    assert "1 duplicate" in imported(tmp_path, data)[0].output
    if "HEVC" not in syntax.name:  # dciodvfy does not know it.
        checked = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
        assert "VideoEndoscopicImage" in checked
        assert not [line for line in checked.splitlines() if line.startswith("Error")], checked


def test_a_file_too_long_for_one_fragment_gets_many(tmp_path, monkeypatch):
    monkeypatch.setattr(imported_video, "LONGEST_FRAGMENT", 1000)
    _, [path] = imported(tmp_path, counting())
    assert dcmread(path).file_meta.TransferSyntaxUID == uid.MPEG4HP41F
    assert [*map(number_on, read_frames(path, [50]))] == [50]


def cut_short(folder):
    with av.open(folder / "fast.mp4", "w", options={"movflags": "faststart"}) as output:
        stream = output.add_stream("libx264", 25, {"g": "1"}, width=192, height=160)
        for rgb in FRAMES:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        output.mux(stream.encode())
    return (folder / "fast.mp4").read_bytes()[:-9]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda _: encode(FRAMES, pix_fmt="yuv444p"), "for h264 in profile High 4:4:4"),
        (lambda _: encode(FRAMES, options={"level": "5.1"}), "at level 5.1. It takes"),
        (lambda _: encode(FRAMES, sample_aspect_ratio=Fraction(4, 3)), "that are not square"),
        (lambda _: encode(FRAMES, "mpeg4"), "DICOM has only MPEG-2, H.264 and HEVC"),
        (lambda _: counting(container="mpegts"), "named as an MP4 file, but is none"),
        (lambda _: counting()[:-1500], "cut short"),
        (cut_short, "cut short"),
        (lambda _: b"", "is empty"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, make, reason):
    result, stored = imported(tmp_path, make(tmp_path))
    assert (result.exit_code, stored) == (1, [])
    assert reason in " ".join(result.output.split())


def test_another_container_is_not_passed_over_in_silence(tmp_path):
    assert "only as MP4" in imported(tmp_path, b"RIFF", "exam.avi")[0].output
