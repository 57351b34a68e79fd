"""The first stage: which few frames of the archive are worth matching keypoints with."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from haustra.arrays import F32, I64
from haustra.features.colour import Colour
from haustra.features.keypoints import Keypoints
from haustra.index.candidates import Candidates, best
from haustra.matching import correlation, hellinger

COLUMNS: dict[str, np.dtype] = {
    hellinger.COLUMN: hellinger.DTYPE,
    correlation.COLUMN: correlation.DTYPE,
}
"""The type of one frame's row in each index column."""

RESCORED = 1000


def columns(colours: Sequence[Colour], keypoints: Sequence[Keypoints]) -> dict[str, np.ndarray]:
    """The index rows of some frames, given each one's colour and keypoints."""
    rows = {name: np.empty(len(colours), dtype) for name, dtype in COLUMNS.items()}
    for i, (colour, _) in enumerate(zip(colours, keypoints, strict=True)):
        rows[hellinger.COLUMN][i] = hellinger.row(colour)
        rows[correlation.COLUMN][i] = correlation.row(colour)
    return rows


def candidate_count(zoom: bool, paper: bool) -> int:
    """How many frames go on to keypoint matching."""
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
    load: Callable[[I64], Sequence[Colour]],
) -> tuple[I64, F32]:
    """The `count` most promising rows, best first, and their scores from 0 to 1.

    `keypoints` are the query's. `load` fetches the stored colour of some rows, in their order.
    """
    estimates = correlation.estimate(query, columns[correlation.COLUMN], zoom=zoom)
    rows = np.sort(best(estimates, candidates, max(RESCORED, count)))
    standard = correlation.standardised(query.histograms)
    exact = [
        correlation.similarity(standard, correlation.standardised(c.histograms[None]), zoom=zoom)
        for c in load(rows)
    ]
    scores = np.clip((np.array(exact, np.float32).ravel() + 1) / 2, 0, 1)
    order = np.argsort(-scores, kind="stable")[:count]
    return rows[order], scores[order]
