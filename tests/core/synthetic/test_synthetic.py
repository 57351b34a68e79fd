from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from scipy.stats import spearmanr

from haustra import synthetic
from haustra.errors import InvalidInputError
from haustra.synthetic import wall
from haustra.synthetic.geometry import Solid, find_surface

seeds = st.integers(0, 2 * synthetic.FIRST_HELD_OUT_SEED)


def room_to_wall(scene, points):
    """The wall's equation, written plainly, for (3, ...) points."""
    built = wall.build_wall(scene.wall_seed)
    row = (points[2] - wall.START) / wall.STEP
    x, y = (points[n] - np.interp(row, np.arange(wall.ROWS), built.centre[:, n]) for n in (0, 1))
    column = (np.arctan2(y, x) / (2 * np.pi) + 0.5) * wall.COLUMNS
    return map_coordinates(built.radius, [row, column], order=1, mode="nearest") - np.hypot(x, y)


@settings(max_examples=15)
@given(seeds)
def test_rays_end_where_they_first_meet_the_wall(seed):
    scene = replace(synthetic.random_scene(seed), solids=())
    surface = find_surface(scene, 64)
    assert np.quantile(np.abs(room_to_wall(scene, surface.points)), 0.99) < 0.01
    back = surface.rays[..., None] * surface.distance[..., None] * np.linspace(0.02, 1, 60)
    tightest = room_to_wall(scene, surface.points[..., None] - back).min(axis=-1)
    assert (tightest < -0.02).mean() < 0.005


def test_depth_is_measured_along_the_line_of_sight():
    scene = synthetic.random_scene(3)
    position, ahead = np.array(scene.camera.position), np.array(scene.camera.axes[2])
    centre = tuple(position + 0.2 * ahead)
    scene = replace(scene, solids=(Solid(centre, centre, 0.1, 0.001),))
    surface = find_surface(scene, 65)
    assert surface.depth[32, 32] == pytest.approx(0.1, abs=1e-3)
    assert surface.polyp[32, 32] == 1
    np.testing.assert_allclose(surface.normals[:, 32, 32], -ahead, atol=0.02)
    along = np.tensordot(ahead, surface.points, 1) - ahead @ position
    np.testing.assert_allclose(surface.depth, along, atol=1e-4)


@settings(max_examples=15)
@given(seeds, st.sampled_from([17, 64]))
def test_a_seed_decides_its_frame_and_the_look_leaves_depth_alone(seed, size):
    scene = synthetic.random_scene(seed)
    first, again, other = (
        synthetic.render(synthetic.random_scene(seed), synthetic.random_look(look), size)
        for look in (seed, seed, seed + 1)
    )
    assert (first.rgb.shape, first.rgb.dtype) == ((size, size, 3), np.uint8)
    assert first.depth.dtype == np.float32
    assert first.depth.min() > 0
    assert np.array_equal(first.rgb, again.rgb)
    assert not np.array_equal(first.rgb, other.rgb)
    assert np.array_equal(other.depth, synthetic.render_depth(scene, size))


@given(seeds, st.floats(0, 3), st.floats(0, 30))
def test_a_revisit_keeps_to_its_limits_and_inside_the_lumen(seed, shift, degrees):
    scene = synthetic.random_scene(seed)
    moved = synthetic.revisit(scene, seed, shift=shift, degrees=degrees)
    before, after = scene.camera, moved.camera
    assert replace(moved, camera=before) == scene
    assert np.linalg.norm(np.subtract(before.position, after.position)) <= shift + 1e-6
    assert np.dot(before.axes[2], after.axes[2]) >= np.cos(np.radians(degrees)) - 1e-5
    assert room_to_wall(moved, np.array(after.position)[:, None]) > 0


def test_roll_turns_the_picture_anticlockwise():
    scene = synthetic.random_scene(5)
    rolled = synthetic.render_depth(synthetic.revisit(scene, 0, shift=0, degrees=0, roll=90), 64)
    assert np.median(np.abs(rolled - np.rot90(synthetic.render_depth(scene, 64)))) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_the_demo_scene_shows_a_polyp_in_a_pink_lumen(seed):
    frame = synthetic.render(synthetic.polyp_scene(seed), synthetic.clean_look(seed), 64)
    red, green, blue = frame.rgb.mean(axis=(0, 1))
    assert red > 1.3 * max(green, blue)
    assert 0.02 < frame.polyp.mean() < 0.2
    assert spearmanr(frame.rgb[..., 0].ravel(), frame.depth.ravel()).statistic < -0.5


@given(seeds, st.sampled_from([(1280, 720), (720, 576), (64, 64), (100, 400)]))
def test_a_tower_draws_tissue_within_its_mask_and_text_outside_it(seed, shape):
    picture = np.full((32, 32, 3), (200, 90, 80), np.uint8)
    frame, tissue = synthetic.tower_frame(picture, seed, ["ID 0001", "A long line " * 3], *shape)
    blank, _ = synthetic.tower_frame(picture, seed, [], *shape)
    assert frame.shape == (shape[1], shape[0], 3)
    assert (frame[tissue] == picture[0, 0]).all()
    assert not frame[0].any()
    assert shape[0] < 720 or (frame != blank).any()


def test_a_tiny_tower_frame_is_refused():
    with pytest.raises(InvalidInputError, match="at least 64"):
        synthetic.tower_frame(np.zeros((8, 8, 3), np.uint8), 0, [], 40, 40)


@given(seeds)
def test_a_random_field_hides_the_corners_and_keeps_the_middle(seed):
    mask = synthetic.random_field(seed, 98)
    assert mask[49, 49]
    assert not mask[::97, ::97].any()
    assert mask.mean() > 0.55
