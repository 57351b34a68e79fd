import cv2
import numpy as np
import pytest

from harness.textures import texture
from haustra.errors import InvalidInputError
from haustra.features.colour import colour_of
from haustra.features.keypoints import MOST, Keypoints, keypoints_of
from haustra.features.sift import ScaleSpace
from haustra.features.view import FieldOfView


def whole(rgb):
    return keypoints_of(rgb, FieldOfView.whole(*rgb.shape[:2]))


def test_our_sift_agrees_with_opencvs():
    grey = cv2.cvtColor(texture(0), cv2.COLOR_RGB2GRAY)
    space = ScaleSpace(grey.astype(np.float32))
    blobs = space.extrema(1.0)
    directions, descriptors = space.describe(blobs)
    sift = cv2.SIFT.create(contrastThreshold=0.005, enable_precise_upscale=True)
    found, theirs = sift.detectAndCompute(grey, None)
    apart = np.linalg.norm(blobs[:, None, :3] - [(*k.pt, k.size / 2) for k in found], axis=2)
    turns = directions[:, None] - np.radians([k.angle for k in found])
    apart += 3 * np.abs(np.angle(np.exp(1j * turns)))
    same = apart.min(axis=1) < 1
    cosines = (descriptors[same] * theirs[apart.argmin(axis=1)[same]]).sum(axis=1) / 512**2
    assert same.sum() > 100 and same.mean() > 0.7
    assert np.median(cosines) > 0.98


def test_a_blob_is_placed_and_sized_in_the_whole_frames_pixels():
    y, x = np.mgrid[:500, :900]
    shade = 180 - 100 * np.exp(-((x - 612.3) ** 2 + (y - 207.6) ** 2) / (2 * 9**2))
    rgb = np.dstack([shade] * 3).round().astype(np.uint8)
    blobs = keypoints_of(rgb, FieldOfView(300, 50, np.ones((400, 550), bool))).blobs
    strongest = blobs[blobs[:, 4].argmax()]
    assert strongest[:2] == pytest.approx((612.3, 207.6), abs=0.3)
    assert strongest[2] == pytest.approx(9, rel=0.15)


def test_no_keypoint_lies_off_the_tissue_or_depends_on_what_does():
    rgb, mask = texture(1), np.ones((240, 300), bool)
    mask[150:, :120] = False
    found = keypoints_of(rgb, FieldOfView(0, 0, mask))
    rgb[~mask] = texture(2)[~mask]
    x, y = np.rint(found.blobs[:, :2]).astype(int).T
    assert len(found) > 100 and mask[y, x].all()
    assert keypoints_of(rgb, FieldOfView(0, 0, mask)).to_bytes() == found.to_bytes()


@pytest.mark.parametrize(("colour", "kept"), [((255, 250, 250), False), ((255, 200, 120), True)])
def test_a_highlight_is_no_keypoint_but_a_pale_spot_is(colour, kept):
    blobs = whole(cv2.circle(texture(1), (150, 120), 5, colour, -1)).blobs
    assert (np.hypot(*(blobs[:, :2] - (150, 120)).T).min() < 2) == kept


def test_faint_tissue_keeps_its_share_of_keypoints():
    rgb = texture(3)
    rgb[:, 150:] //= 4
    assert (whole(rgb).blobs[:, 0] > 150).mean() > 0.4


def test_stored_keypoints_come_back_unchanged_and_small():
    rgb = texture(4, 480, 600)
    found = whole(rgb)
    again = Keypoints.from_bytes(found.to_bytes())
    assert len(found) == MOST and again.box == (0, 0, 600, 480)
    assert np.array_equal(again.blobs, found.blobs)
    assert np.array_equal(again.descriptors, found.descriptors)
    assert len(found.to_bytes() + colour_of(rgb, FieldOfView.whole(480, 600)).to_bytes()) < 70_000


@pytest.mark.parametrize("length", [0, 15, 17, 200])
def test_damaged_keypoints_are_refused(length):
    with pytest.raises(InvalidInputError, match="damaged"):
        Keypoints.from_bytes(bytes(length))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (64, 64)])
def test_a_blank_picture_of_any_shape_has_none(shape):
    assert len(whole(np.full((*shape, 3), 90, np.uint8))) == 0
