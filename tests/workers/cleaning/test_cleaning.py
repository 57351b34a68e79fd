"""Which pixels leave, with the real networks, on rendered frames and on real ones."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from harness import outside_body, planting
from harness.objects import rendered
from haustra import synthetic
from haustra.cleaning.findings import HeldBack
from haustra.cleaning.pooled_overlays import GRID, Pool, Pooled
from haustra.errors import ModelError
from haustra.features.image_files import decode_picture
from haustra.features.view import resize
from haustra_dicom.pixels.frames import read_frames
from haustra_workers.cleaning import detector
from haustra_workers.cleaning.cleaner import Networks, networks

pytestmark = pytest.mark.slow

LINES = "OKAFOR, Philippa", "ID 48213907", "23/06/1947"
OVERLAY = planting.Overlay(LINES, "DejaVuSans", 0.04, "white", 1.4, (0.3, 0.4))


@pytest.fixture(scope="module")
def clean():
    """Cleans frames as one exam, of a layout that is theirs alone."""

    def run(*frames, each=map):
        found = list(each(networks(None).examine, frames))
        votes = [
            (rgb.shape, Pool.of_frame(one.written, one.field, rgb.shape).votes)
            for rgb, one in zip(frames, found, strict=True)
            if not one.held_back
        ]

        def pool_of(rgb):
            alike = [cells for shape, cells in votes if shape == rgb.shape]
            return Pool(len(alike), sum(alike, np.zeros(GRID, np.int32)))

        return [
            Pooled(one, [pool_of(rgb)]).clean(rgb) for rgb, one in zip(frames, found, strict=True)
        ]

    return run


def on_tower(rgb):
    frame, tissue = synthetic.tower_frame(rgb, 1, LINES, 480, 300)
    return planting.Canvas(frame, tissue, np.zeros_like(tissue))


def shown(cleaned, canvas):
    """The frame's pixels that leave. All others are black."""
    assert not isinstance(cleaned, HeldBack)
    mask = np.zeros_like(canvas.tissue)
    window = np.s_[cleaned.y :, cleaned.x :], np.s_[: len(cleaned.mask), : cleaned.mask.shape[1]]
    mask[window[0]][window[1]] = cleaned.mask
    assert (cleaned.rgb == (canvas.rgb * mask[..., None])[window[0]][window[1]]).all()
    return mask


def assert_clean(cleaned, canvas, least_kept=0.75):
    mask = shown(cleaned, canvas)
    assert canvas.glyphs.any()
    assert not (mask & canvas.glyphs).any()
    assert mask[canvas.tissue].mean() > least_kept


def test_a_frame_with_no_writing_loses_only_its_border_and_panel(clean):
    canvas = on_tower(rendered(1))
    mask = shown(*clean(canvas.rgb), canvas)
    assert not mask[~canvas.tissue].any()
    assert mask[canvas.tissue].mean() > 0.95


@pytest.mark.parametrize("ink", planting.INKS)
def test_writing_of_any_ink_is_blanked(clean, ink):
    canvas = on_tower(rendered(1))
    canvas = planting.planted(canvas, planting.settled(replace(OVERLAY, ink=ink), canvas))
    assert_clean(*clean(canvas.rgb), canvas)


@pytest.mark.parametrize(
    "change",
    [
        {"place": (0, 0)},
        {"place": (1, 1)},
        {"place": (0.5, 1), "lines": ("Li, Bo",)},
        {"size": 0.14, "lines": ("Jiri Fry",)},
    ],
)
def test_writing_that_is_cut_short_or_large_is_blanked(clean, change):
    canvas = planting.planted(on_tower(rendered(1)), replace(OVERLAY, **change))
    assert_clean(*clean(canvas.rgb), canvas, 0.6)


@pytest.mark.parametrize("light", [1, 0.3])
def test_small_black_writing_is_blanked_though_the_detector_misses_it(clean, monkeypatch, light):
    monkeypatch.setattr(detector.Detector, "__call__", lambda _, page: np.zeros(page.shape[:2]))
    canvas = on_tower((rendered(1) * light).astype(np.uint8))
    canvas = planting.planted(canvas, replace(OVERLAY, ink="black", size=0.016))
    assert_clean(*clean(canvas.rgb), canvas)


def test_upright_writing_is_blanked(clean):
    canvas = planting.planted(on_tower(rendered(1)), replace(OVERLAY, lines=LINES[:1], size=0.06))
    canvas = planting.Canvas(*(np.rot90(part).copy() for part in vars(canvas).values()))
    assert_clean(*clean(canvas.rgb), canvas)


def with_glare(column, row):
    y, x = np.ogrid[:192, :192]
    glare = 900 * np.exp(-(((x - column) / 32) ** 2) - ((y - row) / 14) ** 2)
    return on_tower(np.minimum(rendered(1) + glare[..., None], 255).astype(np.uint8))


def test_glare_that_could_hide_a_word_is_blanked_where_towers_write(clean):
    overlay = replace(OVERLAY, lines=LINES[1:2], place=(0.05, 0.37))
    canvas = planting.planted(with_glare(32, 72), overlay)
    assert (canvas.rgb[canvas.glyphs] == 255).all()
    assert_clean(*clean(canvas.rgb), canvas)


def test_a_line_is_followed_into_glare_in_the_middle_of_the_field(clean):
    overlay = replace(OVERLAY, lines=("Lindqvist, Maximilian",), place=(0.2, 0.5))
    canvas = planting.planted(with_glare(105, 96), overlay)
    assert_clean(*clean(canvas.rgb), canvas)


def test_plain_glare_in_the_middle_of_the_field_stays(clean):
    canvas = with_glare(96, 96)
    assert shown(*clean(canvas.rgb), canvas)[canvas.tissue].mean() > 0.95


@pytest.mark.parametrize("number", range(len(planting.SMALL_PRINT)))
def test_small_print_in_a_large_frame_is_blanked(clean, number):
    rng, frame = np.random.default_rng(number), on_tower(rendered(1)).rgb
    canvas, _ = planting.small_print_frame(frame, number, rng, planting.TUNING_FONTS)
    assert_clean(*clean(canvas.rgb), canvas)


def test_a_frame_with_no_border_is_cleaned_like_any_other(clean):
    rgb = resize(rendered(1)[30:160, 30:160], 320, 320)
    tissue = np.ones(rgb.shape[:2], bool)
    canvas = planting.planted(planting.Canvas(rgb, tissue, ~tissue), OVERLAY)
    assert_clean(*clean(canvas.rgb), canvas)


def test_an_exam_gives_away_writing_that_one_frame_hides(clean):
    others = [planting.planted(on_tower(rendered(site)), OVERLAY) for site in (1, 2)]
    hidden = replace(on_tower(rendered(1)), glyphs=others[0].glyphs)
    assert (shown(*clean(hidden.rgb), hidden) & hidden.glyphs).any()
    frames = hidden.rgb, *(other.rgb for other in others)
    in_order = clean(*frames)
    assert_clean(in_order[0], hidden)
    with ThreadPoolExecutor(3) as pool:
        backwards = clean(*frames[::-1], each=pool.map)[::-1]
    for one, other in zip(in_order, backwards, strict=True):
        assert np.array_equal(one.rgb, other.rgb)


@pytest.fixture(scope="module")
def portrait():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.asarray(Image.open(file))


def test_a_close_face_and_a_wristband_are_outside_the_body(portrait):
    rng, canvas = np.random.default_rng(0), on_tower(rendered(1))
    face = outside_body.close_face(portrait[90:350, 140:400], canvas, rng)
    for view, outside in (face, True), (outside_body.wristband(canvas, rng), True), (canvas, False):
        found = networks(None).examine(view.rgb)
        assert networks(None).mucosa.is_outside_body(view.rgb, found.field) is outside
        assert (found.held_back is HeldBack.NOT_MUCOSA) is outside
        assert (found.doubt == 1) is outside


@pytest.mark.parametrize("seed", range(3))
def test_a_face_inset_away_from_the_corners_does_not_leave(portrait, seed):
    rng, canvas = np.random.default_rng(seed), on_tower(rendered(1))
    canvas = outside_body.face_inset(portrait[90:350, 140:400], canvas, rng)
    shown = Pooled(networks(None).examine(canvas.rgb), []).shown(*canvas.tissue.shape)
    assert not shown[canvas.glyphs].any()


def test_what_is_not_a_view_of_mucosa_is_held_back(clean, portrait):
    page = planting.report_page(LINES)
    assert clean(page, portrait) == [HeldBack.NOT_MUCOSA] * 2
    views = page, portrait, portrait[130:330, 165:365]
    assert clean(*(on_tower(view).rgb for view in views)) == [HeldBack.NOT_MUCOSA] * 3


def test_a_field_that_is_mostly_writing_is_held_back(clean):
    block = replace(OVERLAY, lines=("Lindqvist Abernathy 48213907",) * 4, size=0.055, ink="green")
    canvas = on_tower(rendered(1))
    for down in 0, 0.5, 1:
        canvas = planting.planted(canvas, replace(block, place=(0.5, down)))
    assert clean(canvas.rgb) in ([HeldBack.TOO_MUCH_TEXT], [HeldBack.NOT_MUCOSA])


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 60), (60, 60)])
def test_a_frame_of_any_shape_gets_an_answer(clean, shape):
    rgb = np.zeros((*shape, 3), np.uint8)
    rgb[8:-8, 8:-8] = 200, 90, 80
    [answer] = clean(rgb)
    if not isinstance(answer, HeldBack):
        assert shown(answer, planting.Canvas(rgb, np.ones(shape, bool), None)).any()


def test_other_weights_are_refused(monkeypatch):
    monkeypatch.setattr(detector, "SHA256", "0" * 64)
    with pytest.raises(ModelError, match="not the expected ones"):
        Networks(None)


def test_real_frames_leave_without_planted_writing(clean, test_data):
    rng = np.random.default_rng(0)
    for number, path in enumerate(sorted(test_data.glob("kvasir/images/*"))[2:14:2], 1):
        canvas = planting.as_it_is(decode_picture(path.read_bytes()))
        overlay = planting.random_overlay(rng, planting.TUNING_FONTS, list(planting.INKS)[number])
        canvas = planting.planted(canvas, planting.settled(replace(overlay, size=0.03), canvas))
        assert_clean(*clean(canvas.rgb), canvas)


@pytest.mark.parametrize(
    ("folder", "name"), [("kvasir", "cju5ymyd8mmdc0801ry3by1xr"), ("clinicdb", "079")]
)
def test_a_polyp_at_the_margin_or_beside_stool_is_kept(clean, test_data, folder, name):
    rgb, polyp = (
        decode_picture(next(test_data.glob(f"{folder}/{kind}/{name}.*")).read_bytes())
        for kind in ("images", "masks")
    )
    assert shown(*clean(rgb), planting.as_it_is(rgb))[polyp[..., 0] > 127].mean() > 0.9


def test_real_screens_leave_only_if_they_are_an_endoscopes(clean, test_data):
    names = "VL1_RLE", "VL3_RLE", "US1_UNCR", "color-pl"
    frames = (next(read_frames(test_data / "dicom" / f"{name}.dcm", [1])) for name in names)
    assert [isinstance(one, HeldBack) for one in clean(*frames)] == [False, False, True, True]
