import math
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from haustra.errors import InvalidInputError
from haustra.features.depth_lines import depth_lines
from haustra.features.disc import turned
from haustra.features.shape import Shape, shape_of
from haustra.scan.top_k import Candidates
from haustra.topology import COLUMNS, Distance, columns, distances, nearest, similarity

S = 256
SEEDS = st.integers(0, 2**32 - 1)
SEARCHES = [*((distance, False) for distance in Distance), ("mae", True), ("rmse", True)]


def smooth_map(rng):
    hills = cv2.resize(rng.random((4, 4)), (S, S), interpolation=cv2.INTER_CUBIC)
    return cv2.normalize(hills, None, 1, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def everything(rows):
    return Candidates(np.ones(rows, bool))


def derivative(line):
    return [after - before for before, after in pairwise(line)]


def jensen_shannon(a, b):
    p, q = ([value / total for value in line] for line, total in ((a, sum(a)), (b, sum(b))))
    middle = [(x + y) / 2 for x, y in zip(p, q, strict=True)]
    return (
        sum(x * math.log2(x / m) for d in (p, q) for x, m in zip(d, middle, strict=True) if x) / 2
    )


def literal_distance(a, b, distance):
    """The paper's equations 5 and 10 to 12, and the textbook divergence."""
    a, b = a.tolist(), b.tolist()
    if distance == "jensen-shannon":
        return sum(map(jensen_shannon, a, b))
    for _ in range({"first-derivative": 1, "second-derivative": 2}.get(distance, 0)):
        a, b = map(derivative, a), map(derivative, b)
    gaps = [abs(x - y) for p, q in zip(a, b, strict=True) for x, y in zip(p, q, strict=True)]
    if distance == "rmse":
        return math.sqrt(sum(gap**2 for gap in gaps) / S)
    return sum(gaps) / S if distance == "mae" else sum(gaps)


def rolled_distances(query, discs, distance):
    power = 1 if distance == "mae" else 2
    turns = turned(query).reshape(-1, query.size)
    gaps = cdist(discs.reshape(-1, query.size), turns, "cityblock" if power == 1 else "sqeuclidean")
    least = gaps.min(axis=1) / query.size
    return ((4 * least) ** (1 / power)).astype(np.float32)


def assert_exact(query, stored, candidates, k, distance, roll):
    if roll:
        values = rolled_distances(query.disc, stored["disc"], distance)
    else:
        values = distances(query.lines, stored["lines"], distance)
    winners = {}
    for row in sorted(np.flatnonzero(candidates.allowed), key=lambda row: values[row]):
        winners.setdefault(row if candidates.groups is None else candidates.groups[row], row)
    expected = list(winners.values())[:k]

    found = nearest(query, stored, candidates, k, distance, roll)

    assert found.rows.tolist() == expected
    assert found.distances.tolist() == values[expected].tolist()
    assert len(found.angles) == len(expected) if roll else found.angles is None


@pytest.fixture(scope="module")
def gallery():
    """Read-only columns of varied shapes, with copies among them to make ties."""
    rng = np.random.default_rng(0)
    shapes = [shape_of(smooth_map(rng)) for _ in range(500)]
    stored = columns([shapes[i] for i in rng.integers(len(shapes), size=900)])
    for column in stored.values():
        column.flags.writeable = False
    return stored


def test_lines_follow_equations_1_to_4():
    depth_map = np.random.default_rng(0).integers(256, size=(S, S), dtype=np.uint8)
    counts = range(1, S + 1)
    pixels = [
        [(S // 2, j) for j in counts],
        [(i, S // 2) for i in counts],
        [(i, i) for i in counts],
        [(i, S + 1 - i) for i in counts],
    ]
    expected = [[depth_map[i - 1, j - 1] for i, j in line] for line in pixels]
    assert depth_lines(depth_map).tolist() == expected


@pytest.mark.parametrize("distance", Distance)
def test_distances_follow_their_equations(distance):
    rng = np.random.default_rng(1)
    zigzag = np.resize(np.uint8([0, 255]), (4, S))
    noise = rng.integers(256, size=(4, S), dtype=np.uint8)
    lines = np.array([zigzag, 255 - zigzag, noise, depth_lines(smooth_map(rng))])
    for query in lines:
        expected = [literal_distance(query, other, distance) for other in lines]
        assert distances(query, lines, distance) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("distance", "roll"), SEARCHES)
@given(
    seed=SEEDS,
    k=st.sampled_from([1, 3, 10, 100, 1000]),
    share=st.sampled_from([1, 0.5, 0.02, 0]),
    groups=st.sampled_from([None, 2, 40]),
)
def test_search_equals_a_full_scan(gallery, distance, roll, seed, k, share, groups):
    rng = np.random.default_rng(seed)
    rows = len(gallery["lines"])
    keys = groups and rng.integers(groups, size=rows, dtype=np.int32)
    candidates = Candidates(rng.random(rows) < share, keys)
    assert_exact(shape_of(smooth_map(rng)), gallery, candidates, k, distance, roll)


@pytest.mark.parametrize(("distance", "roll"), SEARCHES)
@given(seed=SEEDS, level=st.sampled_from([0, 1, 100, 253]))
def test_rounding_loses_no_neighbour(distance, roll, seed, level):
    """Shapes whose means all lie near a half round apart by more than they differ."""
    rng = np.random.default_rng(seed)
    base = np.resize([0, 1], 1280)
    flips = rng.random((400, 1280)) < rng.uniform(0, 0.3, (400, 1))
    towards = rng.integers(2, size=(400, 1))
    values = (level + np.where(flips, towards, base)).astype(np.uint8)
    query, *shapes = (Shape.from_bytes(row.tobytes()) for row in values)
    assert_exact(query, columns(shapes), everything(len(shapes)), 3, distance, roll)


@pytest.mark.parametrize(("distance", "roll"), SEARCHES)
@pytest.mark.parametrize("level", [0, 1, 255])
def test_a_flat_map_finds_itself(distance, roll, level):
    flat = shape_of(np.full((S, S), level, np.uint8))
    other = shape_of(smooth_map(np.random.default_rng(0)))
    found = nearest(flat, columns([other] * 300 + [flat]), everything(301), 1, distance, roll)
    assert (found.rows.tolist(), found.distances.tolist()) == ([300], [0])


@pytest.mark.parametrize(("distance", "roll"), SEARCHES)
def test_an_empty_index_has_no_neighbours(distance, roll):
    query = shape_of(smooth_map(np.random.default_rng(0)))
    found = nearest(query, columns([]), everything(0), 10, distance, roll)
    assert found.rows.size == found.distances.size == 0


@pytest.mark.parametrize("distance", ["mae", "rmse"])
@given(seed=SEEDS, clockwise=st.floats(-180, 180))
def test_roll_finds_a_turned_map_and_its_angle(gallery, distance, seed, clockwise):
    depth_map = smooth_map(np.random.default_rng(seed))
    # OpenCV's positive angles are anticlockwise. Other corners would also change the grey scale.
    turn = cv2.getRotationMatrix2D(((S - 1) / 2, (S - 1) / 2), -clockwise, 1)
    rolled = cv2.warpAffine(depth_map, turn, (S, S), borderMode=cv2.BORDER_REPLICATE) // 2 + 40
    added = columns([shape_of(rolled)])
    stored = {name: np.concatenate([gallery[name], added[name]]) for name in COLUMNS}
    rows = len(stored["lines"])

    found = nearest(shape_of(depth_map), stored, everything(rows), 1, distance, roll=True)

    assert found.rows.tolist() == [rows - 1]
    assert -180 <= found.angles[0] < 180
    assert abs((found.angles[0] - clockwise + 180) % 360 - 180) < 3


def test_columns_match_their_types_and_can_be_appended():
    rng = np.random.default_rng(2)
    shapes = [shape_of(smooth_map(rng)) for _ in range(3)]
    together = columns(shapes)
    assert together.keys() == COLUMNS.keys()
    for name, dtype in COLUMNS.items():
        appended = b"".join(columns([shape])[name].tobytes() for shape in shapes)
        np.testing.assert_array_equal(np.frombuffer(appended, dtype), together[name], strict=True)


def test_a_shape_is_stored_as_its_lines_then_its_disc():
    shape = shape_of(smooth_map(np.random.default_rng(3)))
    assert list(shape.to_bytes()) == [*shape.lines.flat, *shape.disc.flat]
    assert Shape.from_bytes(shape.to_bytes()).to_bytes() == shape.to_bytes()


@pytest.mark.parametrize("distance", Distance)
def test_similarity_falls_from_one_towards_zero(distance):
    scores = similarity(np.float32([0, 0.01, 1, 100, 1e6]), distance)
    assert scores[0] == 1
    assert (np.diff(scores) < 0).all()
    assert 0 <= scores[-1] < 0.01


def test_bad_input_is_refused_with_its_cause(gallery):
    query = shape_of(smooth_map(np.random.default_rng(4)))
    rows = len(gallery["lines"])
    for cause, call in {
        "depth map": lambda: shape_of(np.zeros((S, S), np.float32)),
        "1280 bytes": lambda: Shape.from_bytes(b"short"),
        "disc": lambda: Shape(query.lines, query.disc[1:]),
        "Depth lines": lambda: distances(query.lines, gallery["lines"][:, :3]),
        "Column lines": lambda: nearest(query, gallery, everything(rows + 1), 1),
        "at least 1": lambda: nearest(query, gallery, everything(rows), 0),
        "mae and rmse": lambda: nearest(
            query, gallery, everything(rows), 1, Distance.JENSEN_SHANNON, roll=True
        ),
    }.items():
        with pytest.raises(InvalidInputError, match=cause):
            call()
