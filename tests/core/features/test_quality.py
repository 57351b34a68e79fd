import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.features.light import LightMode, light_mode
from haustra.features.quality import GOOD, quality
from haustra.features.view import FieldOfView, square_view
from haustra.synthetic import clean_look, random_scene, render


def view(rgb):
    rgb = np.clip(rgb, 0, 255).astype(np.uint8)
    return square_view(rgb, FieldOfView.whole(*rgb.shape[:2]))


@pytest.fixture(scope="module")
def frames():
    return [render(random_scene(seed), clean_look(seed)).rgb for seed in range(4)]


def test_clean_frames_are_good_white_light(frames):
    assert min(quality(view(rgb)) for rgb in frames) >= GOOD
    assert {light_mode(view(rgb)) for rgb in frames} == {LightMode.WHITE}


@pytest.mark.parametrize(
    "degrade",
    [
        lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 5),
        lambda rgb: decode_picture(encode_jpeg(cv2.GaussianBlur(rgb, (0, 0), 24), 70)),
        lambda rgb: cv2.blur(rgb, (1, 41)),
        lambda rgb: rgb * 0.12,
        lambda rgb: rgb * 6.0,
        lambda rgb: rgb * 0.2 + 200,
        lambda rgb: np.full_like(rgb, (200, 60, 40)),
    ],
    ids=["defocus", "compressed blur", "movement", "dark", "glare", "haze", "red-out"],
)
def test_degraded_frames_are_not_good(frames, degrade):
    assert max(quality(view(degrade(rgb))) for rgb in frames) < GOOD


def test_what_is_masked_lends_no_sharpness(frames):
    blurred = cv2.GaussianBlur(frames[0], (0, 0), 5)
    mask = np.ones(blurred.shape[:2], np.bool_)
    blurred[170:, :90] = mask[170:, :90] = 0
    assert quality(square_view(blurred, FieldOfView(0, 0, mask))) < GOOD


def test_green_mucosa_is_narrow_band_and_blue_pools_are_dye(frames):
    for rgb in frames:
        grey = rgb.mean(axis=2, keepdims=True)
        assert light_mode(view(grey * (0.9, 1.0, 0.85))) == LightMode.NARROW_BAND
        stripes = (np.arange(len(rgb)) % 64 < 20)[:, None, None]
        assert light_mode(view(np.where(stripes, grey * (0.5, 0.8, 1.1), rgb))) == LightMode.DYE


@given(arrays(np.uint8, (5, 5, 3)), arrays(np.bool_, (5, 5)).filter(np.any))
def test_any_view_has_a_quality_and_a_mode(rgb, mask):
    square = square_view(rgb, FieldOfView(0, 0, mask))
    assert 0 <= quality(square) <= 1
    assert light_mode(square) in list(LightMode)


def test_real_stills_are_good(test_data):
    for path in sorted(test_data.glob("*/images/*.jpg"))[::16]:
        rgb = decode_picture(path.read_bytes())
        assert quality(square_view(rgb, find_field_of_view(rgb))) >= GOOD, path.name
