"""What unrelated frames share is no evidence of a match, even if the field of view is wrong."""

from itertools import permutations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.in_process import indexed
from harness.instruments import instrument, with_instrument
from harness.objects import image, rendered
from harness.textures import texture
from haustra import matching
from haustra.catalog.headers import FrameRef
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.features.keypoints import keypoints_of
from haustra.features.view import FieldOfView, resize
from haustra.matching.tissue import evidence_beside_band
from haustra.search.engine import search
from haustra.search.pairing import pair
from haustra.search.parameters import Parameters
from haustra.search.results import Grade
from haustra.synthetic import tower_frame
from haustra_workers.datasets import read_colour

WRITING = ["ID 123456 NAME", "SCOPE GIF-H190", "01/03/2024", "Eh:A3 Ct:N Z:1.0"]


def taken_whole(rgb):
    return keypoints_of(rgb, FieldOfView.whole(*rgb.shape[:2]))


def compare(ours, theirs):
    return matching.compare(ours, [theirs], np.zeros(1, np.float32), zoom=False, paper=False)[0]


def verified_pairs(pictures):
    keypoints = [taken_whole(rgb) for rgb in pictures]
    return sum(compare(*both).verified for both in permutations(keypoints, 2))


def on_tower(rgb, tower):
    return tower_frame(rgb, tower, WRITING, 854, 480)[0]


@pytest.mark.parametrize("tower", range(4))
def test_a_towers_screen_verifies_nothing_wherever_it_was_captured(tower):
    screens = [on_tower(texture(seed), tower) for seed in range(4)]
    screens[2] = np.roll(screens[2], (7, 25), (0, 1))
    screens[3] = resize(screens[3], 640, 360)
    assert verified_pairs(screens) == 0


def test_panels_of_thumbnails_verify_nothing_though_they_fill_half_of_the_screen():
    left, right = texture(50, width=150), texture(51, width=150)
    assert verified_pairs([np.hstack([left, texture(seed), right]) for seed in range(3)]) == 0
    assert verified_pairs([np.hstack([left, right, texture(seed)]) for seed in range(3)]) == 0


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("kind", range(3))
def test_an_instrument_verifies_nothing(kind, turned):
    drawn, rng = instrument(kind), np.random.default_rng(kind)
    pictures = [with_instrument(texture(seed), drawn, rng, turned=turned) for seed in range(4)]
    assert verified_pairs(pictures) == 0


def test_an_instrument_that_is_as_faint_as_tissue_verifies_nothing():
    pictures = [texture(seed) for seed in range(3)]
    for place, rgb in enumerate(pictures):
        rgb[:, 60 + 50 * place :][:, :40] = texture(50)[:, :40]
    assert verified_pairs(pictures) == 0


def test_a_copy_is_verified_with_all_that_its_screen_shows():
    screen = on_tower(
        with_instrument(texture(0), instrument(0), np.random.default_rng(0), turned=True), 1
    )
    smaller = decode_picture(encode_jpeg(resize(screen, 640, 360), 60))
    assert verified_pairs([screen, screen, smaller]) == 6


def test_tissue_that_moved_is_matched_and_its_screen_is_not():
    moved = cv2.warpAffine(texture(0), np.float32([[1, 0, 30], [0, 1, 0]]), (300, 240))
    found = compare(*(taken_whole(on_tower(rgb, 0)) for rgb in (texture(0), moved)))
    assert found.verified
    assert (np.abs(found.pairs[:, 2] - found.pairs[:, 0]) > 10).all()


@given(st.integers(0, 2**32 - 1), st.floats(0, 6.28), st.integers(0, 60))
def test_no_number_of_matches_along_a_line_is_evidence(seed, angle, count):
    rng = np.random.default_rng(seed)
    along = rng.uniform(-50, 50, (count, 1)) * (np.cos(angle), np.sin(angle))
    points = (along + rng.uniform(-2, 2, (count, 2))).astype(np.float32)
    evidence, in_band = evidence_beside_band(points, rng.uniform(0.1, 1, count), 100.0)
    assert evidence == 0 and in_band.all()


@pytest.mark.slow
def test_no_search_grades_or_verifies_by_an_instrument(archive):
    drawn, rng = instrument(0), np.random.default_rng(0)
    pictures = [with_instrument(rendered(site), drawn, rng, turned=False) for site in range(3)]
    first, *others = indexed(archive, *(image(rgb, f"exam {i}") for i, rgb in enumerate(pictures)))
    for mode in "combined", "duplicate", "zoom":
        parameters = Parameters(mode=mode, scope="all", quality="any")
        results = search(archive, FrameRef(first.uid), parameters)
        assert [result.verified for result in results] == [False, False]
        assert all(result.grade is not Grade.STRONG for result in results)
    for other in others:
        pairing = pair(archive, FrameRef(first.uid), FrameRef(other.uid))
        assert not pairing.verified and len(pairing.points) <= 2


@pytest.mark.parametrize("names", ["0351267e98bd 35d76d0bbd4c", "0676289b3e73 18d52893a23c"])
def test_real_screens_of_two_patients(test_data, names):
    files = [test_data / "bkai" / "images" / f"{name}.jpg" for name in names.split()]
    assert verified_pairs(map(read_colour, files)) == 0
