"""The first stage: which few frames of the archive are worth matching keypoints with."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from haustra.arrays import F32, I64
from haustra.features.colour import Colour
from haustra.features.keypoints import Keypoints
from haustra.matching import correlation, hellinger, sketch
from haustra.scan.top_k import Candidates, best

COLUMNS: dict[str, np.dtype] = {
    sketch.COLUMN: sketch.DTYPE,
    hellinger.COLUMN: hellinger.DTYPE,
    correlation.COLUMN: correlation.DTYPE,
}
"""The type of one frame's row in each index column. Only the paper's method reads the last."""

Load = Callable[[I64], Sequence[Colour]]

_COLOUR_WEIGHT = 2
"""The same colours count for as much as this many agreeing keypoints."""
_RESCORED = 1500
_BATCH = 128


def columns(colours: Sequence[Colour], keypoints: Sequence[Keypoints]) -> dict[str, np.ndarray]:
    """The index rows of some frames, given each one's colour and keypoints."""
    rows = {name: np.empty(len(colours), dtype) for name, dtype in COLUMNS.items()}
    for i, (colour, points) in enumerate(zip(colours, keypoints, strict=True)):
        rows[sketch.COLUMN][i] = sketch.row(points)
        rows[hellinger.COLUMN][i] = hellinger.row(colour)
        rows[correlation.COLUMN][i] = correlation.row(colour)
    return rows


def candidate_count(zoom: bool, paper: bool) -> int:
    """How many frames go on to keypoint matching: the paper's numbers, for both methods."""
    return 100 if zoom else 300


def shortlist(
    query: Colour,
    columns: Mapping[str, np.ndarray],
    candidates: Candidates,
    count: int,
    *,
    zoom: bool,
    paper: bool,
    keypoints: Keypoints,
    load: Load,
) -> tuple[I64, F32]:
    """The `count` most promising rows, best first, and their scores from 0 to 1.

    `keypoints` are the query's. `load` fetches the stored colour of some rows, in their order.
    """
    if paper:
        return _by_correlation(query, columns[correlation.COLUMN], candidates, count, zoom, load)
    merit = sketch.agreement(keypoints, columns[sketch.COLUMN])
    if not zoom:
        # Two whole frames share enough coarse blobs for a few to agree by chance.
        merit = np.maximum(merit - 1, 0)
    merit += _COLOUR_WEIGHT * hellinger.colour_similarity(query, columns)
    rows = best(merit, candidates, count)
    return rows, merit[rows] / (merit[rows] + _COLOUR_WEIGHT)


def _by_correlation(
    query: Colour, peaks: np.ndarray, candidates: Candidates, count: int, zoom: bool, load: Load
) -> tuple[I64, F32]:
    """The paper's exact FP-HS scores, among a longer list that the histograms' peaks choose."""
    estimates = correlation.estimate(query, peaks, zoom=zoom)
    rows = best(estimates, Candidates(candidates.allowed), _RESCORED + count)
    groups = candidates.groups
    # One large group may fill that list, so each group's likeliest row joins it.
    rows = np.union1d(rows, best(estimates, candidates, count))
    exact = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _BATCH):
        batch = slice(start, start + _BATCH)
        targets = np.stack([colour.histograms for colour in load(rows[batch])])
        exact[batch] = correlation.similarity(query.histograms[None], targets, zoom=zoom)[0]
    listed = Candidates(np.ones(len(rows), np.bool_), None if groups is None else groups[rows])
    order = best(exact, listed, count)
    return rows[order], np.clip((exact[order] + 1) / 2, 0, 1)
