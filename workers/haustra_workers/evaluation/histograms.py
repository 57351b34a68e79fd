"""The second paper's tables, with Haustra's own method and its geometric check beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from haustra.arrays import F32, I64
from haustra.matching import Comparison
from haustra_workers.evaluation.close_ups import corners, overlap
from haustra_workers.evaluation.histogram_methods import OURS, Described, Describer, Gallery
from haustra_workers.evaluation.histogram_tasks import Query, Task
from haustra_workers.evaluation.ranking import mean_average_precision, places, recalls
from haustra_workers.evaluation.report import Report, Table
from haustra_workers.progress import progress_bar

_BATCH = 128


@dataclass(frozen=True)
class QueryResults:
    """What one set of queries gave."""

    ranks: dict[str, list[I64]]
    """By method, each query's `places`."""
    verified: list[bool] = field(default_factory=list)
    """For each right first result of our method."""
    overlaps: list[float] = field(default_factory=list)
    """For each close-up, the IoU of the first result's outline; 0 if wrong or not verified."""
    fooled: list[bool] = field(default_factory=list)
    """For each query, whether any frame was verified when the relevant ones were not stored."""


def evaluate_histograms(
    task: Task, methods: Sequence[str], about: Mapping[str, object]
) -> tuple[Report, dict[str, QueryResults]]:
    describe = Describer(methods)
    with progress_bar() as bar:
        stored = [describe(load()) for load in bar.track(task.gallery, description="gallery")]
        gallery, outcomes = Gallery(stored, task.zoom), {}
        for title, queries in task.queries.items():
            advance = partial(bar.advance, bar.add_task(title, total=len(queries)))
            outcomes[title] = QueryResults({method: [] for method in methods})
            for start in range(0, len(queries), _BATCH):
                _ask(gallery, queries[start : start + _BATCH], describe, outcomes[title], advance)
    tables = [_retrieval(title, outcome, task.cutoffs) for title, outcome in outcomes.items()]
    if OURS in methods:
        tables.append(_checks(outcomes))
    tables.append(_extraction(describe.seconds))
    return Report({**about, "stored frames": len(stored)}, tables), outcomes


def _ask(
    gallery: Gallery,
    queries: Sequence[Query],
    describe: Describer,
    outcome: QueryResults,
    advance: Callable[[], None],
) -> None:
    pictures = (query.load() for query in queries)
    asked = [(describe(rgb), corners(*rgb.shape[1::-1]), truth) for rgb, truth in pictures]
    published = [method for method in outcome.ranks if method != OURS]
    rankings = gallery.paper_rankings([features for features, _, _ in asked], published)
    for query, (features, frame, truth), ranked in zip(queries, asked, rankings, strict=True):
        if OURS in outcome.ranks:
            ranked[OURS], right = _search(gallery, features, query.relevant, outcome)
            if truth is not None:
                outcome.overlaps.append(_overlap(right, frame, truth))
        for method, rows in ranked.items():
            outcome.ranks[method].append(places(rows, query.relevant))
        advance()


def _search(
    gallery: Gallery, query: Described, relevant: I64, outcome: QueryResults
) -> tuple[I64, Comparison | None]:
    """Our ranking, and its first result if that is right. Notes how the check fared."""
    found = gallery.search(query, without=relevant[:0])
    right = found[0][1] if found[0][0] in relevant else None
    if right:
        outcome.verified.append(right.verified)
    outcome.fooled.append(any(c.verified for _, c in gallery.search(query, without=relevant)))
    return np.array([row for row, _ in found]), right


def _overlap(result: Comparison | None, frame: F32, truth: F32) -> float:
    if result is None or result.transform is None:
        return 0.0
    outline = cv2.perspectiveTransform(frame[None], result.transform)[0]
    return overlap(np.asarray(outline, np.float32), truth)


def _retrieval(title: str, outcome: QueryResults, cutoffs: Sequence[int]) -> Table:
    rows: list[dict[str, str | float]] = [
        {
            "method": method,
            **{f"MR{top}": float(np.mean(recalls(ranks, top))) for top in cutoffs},
            **{f"MAP{top}": mean_average_precision(ranks, top) for top in cutoffs},
            **{f"VR{top}": float(np.var(recalls(ranks, top))) for top in cutoffs},
        }
        for method, ranks in outcome.ranks.items()
    ]
    count = len(next(iter(outcome.ranks.values())))
    return Table(title, f"Mean recall, MAP and variance of recall: {count} {title}", rows)


def _checks(outcomes: Mapping[str, QueryResults]) -> Table:
    rows = []
    for title, outcome in outcomes.items():
        row: dict[str, str | float] = {
            "queries": title,
            "right first results": len(outcome.verified),
            "of them verified": sum(outcome.verified),
            "asked with no answer stored": len(outcome.fooled),
            "of them verifying a frame": sum(outcome.fooled),
        }
        if outcome.overlaps:
            row["median outline IoU"] = float(np.median(outcome.overlaps))
        rows.append(row)
    return Table("verification", f"The geometric check of method={OURS}", rows)


def _extraction(seconds: Mapping[str, Sequence[float]]) -> Table:
    rows: list[dict[str, str | float]] = [
        {"feature": name, "ms": 1000 * float(np.median(times))} for name, times in seconds.items()
    ]
    return Table("extraction", "Median processor time to extract a feature from one frame", rows)
