"""`duplicate` and `zoom`: a shortlist from the index, re-ranked by matching keypoints."""

import numpy as np

from haustra import matching
from haustra.scan.top_k import Candidates, best
from haustra.search.gallery import Gallery
from haustra.search.pairing import outline
from haustra.search.parameters import Method, Mode, Parameters
from haustra.search.query import Hit, Query


def rank(query: Query, gallery: Gallery, parameters: Parameters) -> list[Hit]:
    zoom, paper = parameters.mode is Mode.ZOOM, parameters.method is Method.PAPER
    allowed, groups = gallery.candidates.allowed, gallery.candidates.groups
    count = max(matching.candidate_count(zoom, paper), parameters.k)

    def shortlist(candidates: Candidates, count: int) -> dict[int, float]:
        rows, scores = matching.shortlist(
            query.features.colour,
            gallery.columns,
            candidates,
            count,
            zoom=zoom,
            paper=paper,
            keypoints=query.features.keypoints,
            load=gallery.colours,
        )
        return dict(zip(rows.tolist(), scores.tolist(), strict=True))

    # Keypoints decide which of a study's frames is its best, so studies are not thinned yet.
    listed = shortlist(Candidates(allowed), count)
    if (
        groups is not None
        and len(listed) == count
        and len(set(groups[list(listed)])) < parameters.k
    ):
        listed = shortlist(gallery.candidates, parameters.k) | listed

    rows = np.array(list(listed), np.int64)
    first_scores = np.array(list(listed.values()), np.float32)
    compared = matching.compare(
        query.features.keypoints, gallery.keypoints(rows), first_scores, zoom=zoom, paper=paper
    )
    scores = np.array([comparison.score for comparison in compared], np.float32)
    among = Candidates(np.ones(len(rows), np.bool_), None if groups is None else groups[rows])
    return [_hit(int(rows[i]), compared[i], query, zoom) for i in best(scores, among, parameters.k)]


def _hit(row: int, comparison: matching.Comparison, query: Query, zoom: bool) -> Hit:
    details: dict[str, object] = {"verified": comparison.verified, "matches": comparison.matches}
    if zoom:
        details["outline"] = outline(query.extent, comparison)
    return Hit(row, comparison.score, details)
