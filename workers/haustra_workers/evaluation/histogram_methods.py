"""Every method of the second paper, and Haustra's own, ranking one gallery."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from haustra import matching
from haustra.arrays import F32, I64, U8
from haustra.errors import InvalidInputError
from haustra.features.colour import Binning, Colour, colour_of, histograms_of
from haustra.features.field_of_view import find_field_of_view
from haustra.features.keypoints import Keypoints, keypoints_of
from haustra.matching.correlation import similarity
from haustra.matching.pairing import paper_pairs
from haustra.scan.top_k import Candidates

T = TypeVar("T")

OURS = "best"
BINNINGS = {
    "HSV": Binning(fuzzy=False, value=True, parts=0),
    "HS": Binning(fuzzy=False, parts=0),
    "F-HSV": Binning(value=True, parts=0),
    "F-HS": Binning(parts=0),
    "FP-HSV-3": Binning(value=True, parts=3),
    "FP-HSV-9": Binning(value=True),
    "FP-HS-3": Binning(parts=3),
    "FP-HS-9": Binning(),
}
METHODS = (*BINNINGS, "SIFT", "F-HS+SIFT", "FP-HS-3+SIFT", "FP-HS-9+SIFT", OURS)
"""The last two are the server's `method=paper` and `method=best`."""

_AFTER_F_HS = 500
_BATCH = 64


@dataclass(frozen=True, eq=False)
class Described:
    histograms: dict[str, csr_array]
    """By name in `BINNINGS`. They are mostly empty, and FP-HSV in full would be 1.2 MB a frame."""
    colour: Colour
    keypoints: Keypoints


class Describer:
    """Extracts what some methods need, and keeps the processor time of each feature."""

    def __init__(self, methods: Sequence[str]) -> None:
        if unknown := [name for name in methods if name not in METHODS]:
            raise InvalidInputError(f"{unknown[0]} is none of the methods {', '.join(METHODS)}.")
        self._names = [name for name in BINNINGS if name in map(_first_stage, methods)]
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def __call__(self, rgb: U8) -> Described:
        field = self._timed("field of view", partial(find_field_of_view, rgb))
        histograms = {
            name: csr_array(self._timed(name, partial(histograms_of, rgb, field, BINNINGS[name])))
            for name in self._names
        }
        keypoints = self._timed("SIFT", partial(keypoints_of, rgb, field))
        return Described(histograms, colour_of(rgb, field), keypoints)

    def _timed(self, name: str, extract: Callable[[], T]) -> T:
        start = time.process_time()
        feature = extract()
        self.seconds[name].append(time.process_time() - start)
        return feature


class Gallery:
    def __init__(self, frames: Sequence[Described], zoom: bool) -> None:
        self.frames, self.zoom = frames, zoom
        self._columns = matching.columns([f.colour for f in frames], [f.keypoints for f in frames])

    def paper_rankings(
        self, queries: Sequence[Described], methods: Sequence[str]
    ) -> Iterable[dict[str, I64]]:
        """For each query, all rows in each method's order. Queries are a batch held in memory."""
        colour = {name: self._by_colour(queries, name) for name in queries[0].histograms}
        for number, query in enumerate(queries):
            count = cache(partial(self._count_matches, query))
            rankings = {}
            for method in methods:
                stage = _first_stage(method)
                ranked = colour[stage][number] if stage in colour else np.arange(len(self.frames))
                depth = self._reranked(method)
                order = np.argsort([-count(row) for row in ranked[:depth].tolist()], kind="stable")
                rankings[method] = np.concatenate([ranked[order], ranked[depth:]])
            yield rankings

    def search(self, query: Described, without: I64) -> list[tuple[int, matching.Comparison]]:
        """Haustra's own candidates, best first, as if the rows `without` were not stored."""
        allowed = np.ones(len(self.frames), np.bool_)
        allowed[without] = False
        rows, scores = matching.shortlist(
            query.colour,
            self._columns,
            Candidates(allowed),
            matching.candidate_count(self.zoom, paper=False),
            zoom=self.zoom,
            paper=False,
            keypoints=query.keypoints,
            load=lambda rows: [self.frames[row].colour for row in rows],
        )
        targets = [self.frames[row].keypoints for row in rows]
        compared = matching.compare(query.keypoints, targets, scores, zoom=self.zoom, paper=False)
        return sorted(zip(rows.tolist(), compared, strict=True), key=lambda found: -found[1].score)

    def _by_colour(self, queries: Sequence[Described], name: str) -> I64:
        ours = _dense(queries, name)
        scores = [
            similarity(ours, _dense(self.frames[start : start + _BATCH], name), zoom=self.zoom)
            for start in range(0, len(self.frames), _BATCH)
        ]
        return np.argsort(-np.hstack(scores), axis=1, kind="stable")

    def _count_matches(self, query: Described, row: int) -> int:
        return len(paper_pairs(query.keypoints, self.frames[row].keypoints))

    def _reranked(self, method: str) -> int:
        if method in BINNINGS:
            return 0
        hybrid = matching.candidate_count(self.zoom, paper=True)
        return {"SIFT": len(self.frames), "F-HS+SIFT": _AFTER_F_HS}.get(method, hybrid)


def _first_stage(method: str) -> str:
    return method.removesuffix("+SIFT")


def _dense(frames: Sequence[Described], name: str) -> F32:
    return np.stack([frame.histograms[name].toarray() for frame in frames])
