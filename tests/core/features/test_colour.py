import colorsys
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haustra import matching
from haustra.errors import InvalidInputError
from haustra.features.colour import Binning, Colour, colour_of, histograms_of
from haustra.features.view import FieldOfView
from haustra.matching import correlation, hellinger

seeds = st.integers(0, 2**32 - 1)


def shares(x, span, count, fuzzy):
    """Equations 1 and 2, with the neighbour's share as d / 2r."""
    r = span / count / 2
    centres = [(2 * k + 1) * r for k in range(count)]
    k = max(k for k, centre in enumerate(centres) if abs(x - centre) <= r + 1e-9)
    if not fuzzy:
        return [(k, 1)]
    d = abs(x - centres[k])
    neighbour = min(max(k - 1 if x <= centres[k] else k + 1, 0), count - 1)
    return [(k, 1 - d / (2 * r)), (neighbour, d / (2 * r))]


def literal_histogram(pixels, binning):
    counts = np.zeros((30, 32, 32))
    for pixel in pixels:
        h, s, v = colorsys.rgb_to_hsv(*pixel / 255)
        axes = (h * 360, 360, 30), (s * 255, 255, 32), (v * 255, 255, 32)
        for (i, a), (j, b), (k, c) in itertools.product(*(shares(*x, binning.fuzzy) for x in axes)):
            counts[i, j, k] += a * b * c / len(pixels)
    return (counts if binning.value else counts.sum(axis=2)).ravel()


def literal_correlation(first, second):
    """Equation 3."""
    a, b = ([float(x) - sum(h.tolist()) / len(h) for x in h] for h in (first, second))
    return np.dot(a, b) / math.sqrt(np.dot(a, a) * np.dot(b, b))


def mucosa(seed):
    rng = np.random.default_rng(seed)
    rgb = rng.normal(rng.uniform((170, 80, 50), (220, 120, 90)), 5, (30, 30, 3))
    return colour_of(rgb.astype(np.uint8), FieldOfView.whole(30, 30))


@given(seeds, st.builds(Binning, st.booleans(), st.booleans(), st.sampled_from([0, 3, 9])))
def test_histograms_follow_the_papers_equations_on_tissue_alone(seed, binning):
    rng = np.random.default_rng(seed)
    frame = rng.integers(0, 256, (9, 12, 3), np.uint8)
    frame[2, 3:7] = (0, 0, 0), (255, 255, 255), (255, 0, 1), (200, 100, 100)
    field = FieldOfView(3, 2, rng.random((6, 9)) < 0.6)
    field.mask[0, :4] = True
    rows, columns = {0: (0, 0), 3: (3, 1), 9: (3, 3)}[binning.parts]
    windows = [np.s_[:, :]] + [
        np.s_[2 * i : 2 * i + 2, 9 // columns * j : 9 // columns * (j + 1)]
        for i in range(rows)
        for j in range(columns)
    ]
    expected = [literal_histogram(frame[field.window][w][field.mask[w]], binning) for w in windows]
    np.testing.assert_allclose(histograms_of(frame, field, binning), expected, atol=1e-5)


def test_a_large_frame_is_sampled_without_bias():
    frame = np.zeros((1080, 1920, 3), np.uint8)
    frame[:, :480] = 255, 0, 0
    whole = histograms_of(frame, FieldOfView.whole(1080, 1920), Binning(parts=0))[0]
    assert whole[[0, 31]] == pytest.approx([0.75, 0.25], abs=0.003)


def test_only_the_papers_partitions_exist():
    with pytest.raises(InvalidInputError, match="0, 3 or 9"):
        histograms_of(np.zeros((4, 4, 3), np.uint8), FieldOfView.whole(4, 4), Binning(parts=4))


@given(seeds)
def test_stored_colour_comes_back_unchanged(seed):
    colour = mucosa(seed)
    assert np.array_equal(Colour.from_bytes(colour.to_bytes()).histograms, colour.histograms)
    assert colour.histograms.sum(axis=1) == pytest.approx(1, abs=1e-3)


def test_damaged_colour_is_refused():
    with pytest.raises(InvalidInputError, match="damaged"):
        Colour.from_bytes(mucosa(0).to_bytes()[:-9])


@pytest.mark.parametrize("seed", range(3))
def test_similarities_follow_equations_4_and_5(seed):
    ours, theirs = mucosa(seed).histograms, mucosa(seed + 10).histograms
    duplicate = sum(map(literal_correlation, ours, theirs)) / 10
    close_up = sum(sorted(literal_correlation(ours[0], part) for part in theirs)[-2:]) / 2
    for zoom, expected in ((False, duplicate), (True, close_up)):
        found = correlation.similarity(ours[None], theirs[None], zoom=zoom)
        assert found[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("level", [0, 1 / 960])
def test_a_flat_histogram_correlates_with_nothing(level):
    flat = np.full((1, 10, 960), level, np.float32)
    assert correlation.similarity(flat, mucosa(0).histograms[None], zoom=False) == pytest.approx(0)


@given(seeds, st.booleans())
def test_peaks_estimate_the_correlation(seed, zoom):
    ours, theirs = mucosa(seed), mucosa(seed + 1)
    exact = correlation.similarity(ours.histograms[None], theirs.histograms[None], zoom=zoom)[0]
    estimate = correlation.estimate(ours, correlation.row(theirs)[None], zoom=zoom)
    assert estimate == pytest.approx(exact, abs=0.06)


@given(seeds)
def test_colour_similarity_is_the_bhattacharyya_coefficient(seed):
    colours = [mucosa(seed + i) for i in range(4)]
    columns = {hellinger.COLUMN: np.array([hellinger.row(colour) for colour in colours])}
    exact = [np.sqrt(colours[0].histograms[0] * c.histograms[0]).sum() for c in colours]
    found = matching.colour_similarity(colours[0], columns)
    assert found == pytest.approx(exact, abs=0.015)
    chosen = np.array([3, 1])
    assert np.array_equal(matching.colour_similarity(colours[0], columns, chosen), found[chosen])


def test_hues_that_share_slots_are_not_alike():
    rng = np.random.default_rng(0)
    histograms = np.zeros((5, 10, 30, 32), np.float32)
    for turn in range(5):
        histograms[turn, :, 6 * turn : 6 * turn + 3, 8:24] = rng.dirichlet([9] * 48).reshape(3, 16)
    colours = [Colour(h.reshape(10, 960)) for h in histograms]
    columns = {hellinger.COLUMN: np.array([hellinger.row(colour) for colour in colours])}
    assert matching.colour_similarity(colours[0], columns)[1:].max() < 0.3
