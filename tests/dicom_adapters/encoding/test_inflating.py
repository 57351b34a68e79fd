"""Deflated objects are read at any place, and in time that grows with their size alone."""

import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from harness.objects import multi_frame, saved
from haustra_dicom.encoding import inflating
from haustra_dicom.pixels.frames import read_frames

PLAIN = np.random.default_rng(0).integers(0, 4, 60_000, np.uint8).tobytes() + bytes(40_000)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 110_000), st.integers(0, 30_000))))
def test_any_reads_give_the_plain_bytes(reads):
    deflated, checkpoints = b"meta" + zlib.compress(PLAIN, wbits=-zlib.MAX_WBITS), {}
    file = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inflating, "CHECKPOINT_BYTES", 10_000)
        for reopen, start, length in reads:
            if reopen or not file:
                (source := io.BytesIO(deflated)).seek(4)
                file = io.BufferedReader(inflating.Inflater(source, 1 << 20, checkpoints))
            file.seek(start)
            assert file.read(length) == PLAIN[start : start + length]


@pytest.fixture
def inflated(monkeypatch):
    """The length of each piece that zlib gives."""
    lengths, real = [], zlib.decompressobj

    class Counting:
        def __init__(self, stream):
            self._stream = stream

        def __getattr__(self, name):
            return getattr(self._stream, name)

        def copy(self):
            return Counting(self._stream.copy())

        def decompress(self, *arguments):
            data = self._stream.decompress(*arguments)
            lengths.append(len(data))
            return data

    monkeypatch.setattr(zlib, "decompressobj", lambda *bits: Counting(real(*bits)))
    return lengths


@pytest.mark.parametrize(("at_once", "most_passes"), [(200, 1.1), (5, 2.5)])
def test_a_clip_is_inflated_about_once(tmp_path, monkeypatch, inflated, at_once, most_passes):
    """A worker opens it anew for each turn of a few frames."""
    frames = np.random.default_rng(0).integers(0, 256, (200, 65, 65, 3), np.uint8)
    clip = multi_frame(list(frames))
    clip.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    [path] = saved(tmp_path, clip)
    monkeypatch.setattr(inflating, "CHECKPOINT_BYTES", 100_000)
    turns = (range(first, first + at_once) for first in range(1, 201, at_once))
    assert np.array_equal([rgb for turn in turns for rgb in read_frames(path, turn)], frames)
    assert frames.nbytes <= sum(inflated) < most_passes * frames.nbytes
