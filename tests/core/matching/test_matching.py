import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.textures import texture
from haustra import matching
from haustra.features.colour import colour_of
from haustra.features.field_of_view import find_field_of_view
from haustra.features.keypoints import Keypoints, keypoints_of
from haustra.features.view import FieldOfView
from haustra.matching import correlation, first_stage
from haustra.matching.geometry import fit
from haustra.matching.pairing import nearest_pairs, paper_pairs, rooted
from haustra.scan.top_k import Candidates, best
from haustra_workers.datasets import colour_files, read_colour
from haustra_workers.evaluation.close_ups import corners, cut, overlap

WHOLE = FieldOfView.whole(240, 300)
seeds = st.integers(0, 2**32 - 1)


def features(rgb, field=WHOLE):
    return colour_of(rgb, field), keypoints_of(rgb, field)


class Stored:
    def __init__(self, frames):
        self.colours, self.keypoints = zip(*frames, strict=True)
        self.columns = matching.columns(self.colours, self.keypoints)
        self.everything = Candidates(np.ones(len(frames), bool))

    def shortlist(self, query, count, candidates=None, *, zoom=True, paper=False):
        arguments = query[0], self.columns, candidates or self.everything, count
        return matching.shortlist(
            *arguments,
            zoom=zoom,
            paper=paper,
            keypoints=query[1],
            load=lambda rows: [self.colours[row] for row in rows],
        )

    def compare(self, query, paper=False):
        ties = np.zeros(len(self.keypoints), np.float32)
        return matching.compare(query[1], self.keypoints, ties, zoom=True, paper=paper)


@pytest.fixture(scope="module")
def stored():
    return Stored([features(texture(seed)) for seed in range(12)])


def compare_pictures(first, second):
    return Stored([features(second)]).compare(features(first))[0]


def random_keypoints(rng, count, near=None):
    descriptors = rng.integers(0, 90, (count, 128))
    if near is not None and len(near):
        descriptors = descriptors // rng.integers(1, 4, (count, 1)) + rng.choice(near, count)
    blobs = rng.uniform((0, 0, 2, 0, -1), (300, 300, 6, 6.28, 1), (count, 5)).astype(np.float32)
    return Keypoints((0, 0, 300, 300), blobs, descriptors.astype(np.uint8))


@given(seeds, st.integers(0, 25), st.integers(0, 12))
def test_the_papers_matches_are_lowes_made_one_to_one(seed, ours, theirs):
    rng = np.random.default_rng(seed)
    target = random_keypoints(rng, theirs)
    query = random_keypoints(rng, ours, near=target.descriptors)
    kept = {}
    for i, descriptor in enumerate(query.descriptors.astype(float) if theirs > 1 else []):
        distances = [np.linalg.norm(descriptor - other) for other in target.descriptors]
        j, runner_up = np.argsort(distances)[:2]
        if distances[j] < 0.8 * distances[runner_up]:
            kept[j] = min(kept.get(j, (np.inf,)), (distances[j], i))
    expected = sorted([i, j] for j, (_, i) in kept.items())
    assert sorted(paper_pairs(query, target).tolist()) == expected


@given(seeds, st.integers(0, 25), st.integers(0, 12))
def test_our_pairs_are_nearest_rootsift_neighbours_of_one_polarity(seed, ours, theirs):
    rng = np.random.default_rng(seed)
    query, target = random_keypoints(rng, ours), random_keypoints(rng, theirs)
    a, b = rooted(query.descriptors), rooted(target.descriptors)
    exact = np.sqrt(query.descriptors / query.descriptors.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(a, 768 * exact, atol=1.1)
    distances = np.abs(a[:, None].astype(float) - b).sum(axis=2)
    distances[(query.blobs[:, 4, None] < 0) != (target.blobs[:, 4] < 0)] = np.inf
    pairs, ratios = nearest_pairs(a, query.blobs, b, target.blobs)
    chosen = {row.argmin() for row in distances if np.isfinite(row).sum() > 1}
    assert pairs[:, 1].tolist() == sorted(chosen)
    for (i, j), ratio in zip(pairs, ratios, strict=True):
        first, second = np.sort(distances[i])[:2]
        assert distances[i, j] == first and ratio == pytest.approx(first / second, abs=1e-3)


@given(seeds, st.floats(0, 6.28), st.floats(0.25, 3), st.floats(0.9, 1.1))
def test_the_check_finds_an_affine_map_among_four_times_as_many_outliers(seed, turn, scale, aspect):
    rng = np.random.default_rng(seed)
    ours, theirs = random_keypoints(rng, 100).blobs, random_keypoints(rng, 100).blobs
    theirs[:, :3] *= scale
    trust = rng.uniform(0.7, 1, 100).astype(np.float32)
    assert fit(ours, theirs, trust, 300.0, 300.0 * scale)[1].sum() < 3

    linear = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear = linear * (aspect, 1 / aspect)
    theirs[:20, :2] = ours[:20, :2] @ linear.T + (40, -25)
    theirs[:20, 2:4] = ours[:20, 2:4] * (scale, 1) + (0, turn)
    matrix, votes, _ = fit(ours, theirs, trust, 300.0, 300.0 * scale)
    assert votes.sum() > 10 and votes[:20].all()
    mapped = cv2.perspectiveTransform(ours[None, :20, :2], matrix)[0]
    assert np.abs(mapped - theirs[:20, :2]).max() < 2 * scale


@pytest.mark.parametrize("area", [0.5, 0.25, 0.1])
def test_an_altered_close_up_finds_its_overview_and_outline(stored, area):
    close_up = cut(texture(5), WHOLE, area, np.random.default_rng(0), altered=True)
    query = features(close_up.rgb)
    rows, scores = stored.shortlist(query, 4)
    assert rows[0] == 5 and np.all(np.diff(scores) <= 0) and 0 <= scores[-1] < scores[0] <= 1
    for paper in (False, True):
        compared = stored.compare(query, paper)
        assert [c.verified for c in compared] == [row == 5 for row in range(12)]
        assert max(compared, key=lambda c: c.score) is compared[5]
        assert compared[5].pairs.shape == (compared[5].matches, 4)
        outline = cv2.perspectiveTransform(corners(300, 240)[None], compared[5].transform)[0]
        assert overlap(outline, close_up.outline) > 0.95


def test_the_papers_order_is_by_count_and_colour_only_breaks_ties(stored):
    targets = [*stored.keypoints[1:], stored.keypoints[1]]
    ties = np.linspace(0, 1, 12, dtype=np.float32)
    compared = matching.compare(stored.keypoints[0], targets, ties, zoom=False, paper=True)
    by_count = sorted(range(12), key=lambda i: (compared[i].matches, ties[i]))
    assert by_count == sorted(range(12), key=lambda i: compared[i].score)


def test_a_comparison_does_not_depend_on_the_other_targets(stored):
    query = features(texture(3)[::-1, ::-1].copy())
    alone = Stored([features(texture(3))]).compare(query)[0]
    among = stored.compare(query)[3]
    assert alone.verified and alone.score == among.score > 0.5
    assert np.array_equal(alone.pairs, among.pairs)


def test_a_mirror_image_is_another_scene():
    assert not compare_pictures(texture(0), texture(0)[::-1].copy()).verified


def test_an_overlay_that_was_not_masked_verifies_nothing():
    first, second = texture(0), texture(1)
    for picture in (first, second):
        for line, text in enumerate(["Sex: F  Age: 61", "SCV:14 CT:N", "Eh:A3  Z:1.0"]):
            cv2.putText(picture, text, (8, 40 + 22 * line), 0, 0.5, (40, 210, 40), 2)
    assert not compare_pictures(first, second).verified
    assert compare_pictures(first, first).verified


@pytest.mark.parametrize("paper", [False, True])
def test_blank_frames_match_nothing(stored, paper):
    blank = features(np.zeros((240, 300, 3), np.uint8))
    assert len(stored.shortlist(blank, 5, paper=paper)[0]) == 5
    both = Stored([blank])
    compared = [*stored.compare(blank, paper), *both.compare(features(texture(0)), paper)]
    for c in [*compared, *both.compare(blank, paper)]:
        assert (c.score, c.matches, c.verified, c.transform) == (0, 0, False, None)


@pytest.mark.parametrize("paper", [False, True])
def test_filters_and_groups_apply_before_the_cut(stored, paper):
    query, rows = features(texture(4)), np.arange(12, dtype=np.int32)
    found, _ = stored.shortlist(query, 9, Candidates(rows != 0, rows // 3), zoom=False, paper=paper)
    assert found[0] == 4 and 0 not in found and sorted(found // 3) == [0, 1, 2, 3]
    assert len(stored.shortlist(query, 9, Candidates(rows < 0), paper=paper)[0]) == 0


@pytest.mark.parametrize("zoom", [False, True])
def test_the_papers_shortlist_is_exact_though_few_rows_are_rescored(stored, zoom, monkeypatch):
    monkeypatch.setattr(first_stage, "_RESCORED", 3)
    query = features(texture(99))
    histograms = np.stack([colour.histograms for colour in stored.colours])
    exact = correlation.similarity(query[0].histograms[None], histograms, zoom=zoom)[0]
    rows, scores = stored.shortlist(query, 3, zoom=zoom, paper=True)
    assert rows.tolist() == best(exact, stored.everything, 3).tolist()
    assert scores == pytest.approx((exact[rows] + 1) / 2, abs=1e-5)


def test_real_close_ups_find_their_frame_and_no_other_of_the_same_towers(test_data):
    pictures = [read_colour(file) for file in colour_files(test_data / "kvasir")[1:60:2]]
    fields = [find_field_of_view(rgb) for rgb in pictures]
    real = Stored([features(*frame) for frame in zip(pictures, fields, strict=True)])
    rng = np.random.default_rng(0)
    for row, frame in enumerate(zip(pictures, fields, strict=True)):
        close_up = cut(*frame, 0.25, rng, altered=True).rgb
        query = features(close_up, find_field_of_view(close_up))
        assert real.shortlist(query, 1)[0] == [row]
        for asked in (query, (real.colours[row], real.keypoints[row])):
            assert [i for i, c in enumerate(real.compare(asked)) if c.verified] == [row]
