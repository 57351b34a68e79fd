import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.objects import rendered
from haustra.features.field_of_view import find_field_of_view
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.synthetic import FIRST_HELD_OUT_SEED
from haustra.synthetic.screens import random_screen
from haustra_dicom.pixels.frames import read_frames

FIELD = np.s_[:, 550:1900]
"""An Olympus layout, in 1920×1080."""
Y, X = np.ogrid[-540:540, -675:675]
SHAPES = {
    "octagon": np.abs(X) + np.abs(Y) < 1000,
    "round": np.hypot(X, Y) < 520,
    "cut circle": np.hypot(X, Y) < 670,
    "rectangle": np.ones((1080, 1350), np.bool_),
}
PINK = 220, 130, 110


def tissue(height, width, colour=PINK, seed=0):
    shading = np.random.default_rng(seed).uniform(0.4, 1, (7, 7, 1)) * colour
    return cv2.resize(shading.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def write(frame, text, x, y):
    cv2.putText(frame, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (235, 235, 235), 2)


def tower(shape="octagon", border=0, colour=PINK):
    frame, truth = np.full((1080, 1920, 3), border, np.uint8), np.zeros((1080, 1920), np.bool_)
    truth[FIELD] = SHAPES[shape]
    cv2.copyTo(tissue(1080, 1350, colour), SHAPES[shape].view(np.uint8), frame[FIELD])
    for line, text in enumerate(["ID 12345678", "FAMILY GIVEN", "01/02/1950"]):
        write(frame, text, 60, 120 + 60 * line)
    return frame, truth


def found(rgb):
    return find_field_of_view(rgb).frame_mask(*rgb.shape[:2])


def assert_finds(frame, truth):
    mask = found(decode_picture(encode_jpeg(frame, 80)))
    assert mask[truth].mean() > 0.96
    assert truth[mask].mean() > 0.998


def read(path):
    return decode_picture(path.read_bytes())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("border", [0, 24, (10, 20, 70)])
def test_the_field_is_found_beside_a_text_panel(shape, border):
    assert_finds(*tower(shape, border))


@pytest.mark.parametrize("colour", [(130, 150, 120), (40, 110, 200), (40, 22, 18)])
def test_narrow_band_dyed_and_dim_tissue_is_tissue(colour):
    assert_finds(*tower(colour=colour))


@pytest.mark.parametrize(
    ("shape", "centre"),
    [
        ("octagon", (1200, 500)),
        ("octagon", (1200, 60)),
        ("octagon", (1750, 150)),
        ("round", (1225, 40)),
    ],
)
def test_a_lumen_as_black_as_the_border_stays_inside(shape, centre):
    frame, truth = tower(shape)
    cv2.circle(frame, centre, 280, (0, 0, 0), cv2.FILLED)
    assert_finds(frame, truth)


@pytest.mark.parametrize(
    "content", [0, (20, 165, 135), tissue(380, 460, seed=1)], ids=["black", "green", "picture"]
)
@pytest.mark.parametrize(("x", "y"), [(550, 700), (340, 690), (1440, 0), (40, 660)])
def test_insets_are_masked(content, x, y):
    frame, truth = tower()
    frame[y : y + 380, x : x + 460], truth[y : y + 380, x : x + 460] = content, False
    assert_finds(frame, truth)


@pytest.mark.parametrize("shape", SHAPES)
def test_writing_in_every_corner_and_a_bar_that_touches_the_field_are_left_out(shape):
    frame, truth = (part[:, 500:].copy() for part in tower(shape))
    frame[1030:], truth[1030:] = (35, 55, 70), False
    write(frame, "ENH 2   WB   12", 400, 1068)
    for x, y in (2, 30), (1370, 30), (2, 1020), (1370, 1020):
        write(frame, "07", x, y)
    assert_finds(frame, truth)


def test_a_picture_in_the_middle_of_the_field_is_masked():
    frame, truth = tower()
    frame[300:600, 1200:1560], truth[300:600, 1200:1560] = tissue(300, 360, (90, 120, 200)), False
    assert_finds(frame, truth)


def test_rendered_screens_of_new_seeds_give_their_fields():
    tissues = np.stack([rendered(site) for site in range(4)])
    overlaps = []
    for seed in range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + 40):
        screen = random_screen(seed, tissues, 400)
        mask, truth = found(screen.rgb), (screen.aperture > 127) & (screen.overlay == 0)
        overlaps.append((mask & truth).sum() / (mask | truth).sum())
    assert np.quantile(overlaps, 0.2) > 0.9


def test_a_real_towers_round_field_is_found_above_its_status_bar(test_data):
    y, x = np.ogrid[:959, :1280]
    disc = np.hypot(x - 640, y - 480) < 624
    for path in sorted(test_data.glob("bkai/images/*"))[::16]:
        mask = found(read(path))
        assert mask[:959][disc].mean() > 0.95, path.name
        assert mask[:959][disc].sum() > 0.995 * mask.sum(), path.name


def test_a_side_panel_of_another_colour_is_masked():
    frame, truth = tower()
    frame[:, :550] = 40, 40, 60
    assert_finds(frame, truth)


def test_a_grey_border_inside_a_black_one_is_masked():
    frame, truth = tower("round", border=20)
    frame[:, :450] = frame[:, 1880:] = 0
    assert_finds(frame, truth)


def test_text_on_the_mucosa_is_masked_and_highlights_are_not():
    frame, _ = tower()
    write(frame, "12/03/2024 09:41", 580, 400)
    for x, y, radius in (1600, 500, 10), (1630, 512, 13), (1665, 495, 9), (1690, 520, 12):
        cv2.circle(frame, (x, y), radius, (255, 255, 255), cv2.FILLED)
    mask = found(frame)
    assert not mask[frame[..., 2] == 235].any()
    assert mask[frame[..., 2] == 255].all()


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (2, 900), (300, 400)])
def test_a_blank_or_borderless_frame_is_whole(size):
    for frame in np.zeros((*size, 3), np.uint8), np.full((*size, 3), 255, np.uint8), tissue(*size):
        assert found(frame).all()


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 2**32))
def test_any_frame_has_a_field(height, width, seed):
    rng = np.random.default_rng(seed)
    frame = np.zeros((height, width, 3), np.uint8)
    for _ in range(rng.integers(6)):
        corners = rng.integers(0, (width, height), (2, 2)).tolist()
        cv2.rectangle(frame, *corners, rng.integers(0, 256, 3).tolist(), int(rng.choice([-1, 3])))
    field = find_field_of_view(frame)
    assert field.mask.any()
    assert frame[field.window].shape[:2] == field.mask.shape


def test_real_polyps_are_kept_and_black_borders_are_not(test_data):
    for path in sorted(test_data.glob("kvasir/images/*"))[::8]:
        frame, polyp = read(path), read(next(test_data.glob(f"kvasir/masks/{path.stem}.*")))
        mask, black = found(frame), frame.max(axis=2) < 3
        # Some polyps have text written across them.
        assert mask[(polyp[..., 0] > 127) & ~black].mean() > 0.8, path.name
        assert black[mask].mean() < 0.01, path.name


def test_real_text_panels_are_left_out(test_data):
    boxes = {"VL1": (272, 61, 427, 378), "VL2": (272, 61, 427, 378), "VL3": (156, 27, 490, 420)}
    for name, box in boxes.items():
        field = find_field_of_view(next(read_frames(test_data / f"dicom/{name}_RLE.dcm", [1])))
        assert (field.x, field.y, *field.mask.shape[::-1]) == pytest.approx(box, abs=8)


def test_photographs_are_whole(test_data):
    assert all(found(read(path)).all() for path in test_data.glob("ukbench/*.jpg"))
