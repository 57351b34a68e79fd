"""Tables 2, 4, 5 and 6 of Rahman, Oh, Tavanapong and de Groen, on any grouped frames."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.stats import spearmanr

from haustra.arrays import F32, I32, U8, Bools
from haustra.errors import InvalidInputError
from haustra.features.depth_map import FAR, NEAR, normalise
from haustra.features.field_of_view import find_field_of_view
from haustra.features.shape import Shape, shape_of
from haustra.features.view import SIZE, FieldOfView, resize, square_view
from haustra.topology import Distance
from haustra_workers.datasets import Frame, resize_depth
from haustra_workers.depth import DepthEstimator
from haustra_workers.evaluation.frame_sets import FrameSet
from haustra_workers.evaluation.report import Report, Table
from haustra_workers.evaluation.resnet import ResNetFeatures
from haustra_workers.evaluation.retrieval import TOP, Scores, rank_shapes, rank_vectors, score
from haustra_workers.progress import progress_bar

TRUE_DEPTH, COLOUR = "true depth", "colour"
_CHUNK = 16


@dataclass(frozen=True)
class _Measures:
    """What is kept of each frame's picture of one kind: its colour, or one of its depth maps."""

    shapes: list[Shape] = field(default_factory=list)
    features: list[F32] = field(default_factory=list)
    errors: list[tuple[float, float]] = field(default_factory=list)


def evaluate_depth_lines(
    frames: FrameSet, estimators: Mapping[str, DepthEstimator], resnet: ResNetFeatures | None
) -> Report:
    count = len(frames.groups)
    if count <= TOP:
        raise InvalidInputError(
            f"Top {TOP} needs at least {TOP + 1} frames, and there are {count}."
        )
    measures: dict[str, _Measures] = defaultdict(_Measures)
    with progress_bar() as progress:
        task = progress.add_task("Describing frames", total=count)
        for start in range(0, count, _CHUNK):
            chunk = [frames.load(number) for number in range(count)[start : start + _CHUNK]]
            _measure(chunk, estimators, resnet, measures)
            progress.advance(task, len(chunk))
    with_truth = len(measures[TRUE_DEPTH].shapes)
    complete = {kind: found for kind, found in measures.items() if len(found.shapes) == count}
    about = {
        "data": frames.name,
        "frames": count,
        "groups": len(np.unique(frames.groups)),
        "frames_with_true_depth": with_truth,
        "weights": {name: estimator.fingerprint for name, estimator in estimators.items()},
    }
    tables = [
        _depth_table(measures),
        *_retrieval_tables(complete, frames.groups),
        _distance_table(complete, frames.groups),
    ]
    return Report(about, [table for table in tables if table.rows])


def depth_errors(estimate: U8, truth: U8, mask: Bools) -> tuple[float, float]:
    """Equation 13 on a scale of 0 to 1, and rank correlation, of two depth maps within a mask."""
    made, true = estimate[mask].astype(np.float64), truth[mask].astype(np.float64)
    rmse = float(np.sqrt(np.mean((made - true) ** 2))) / (FAR - NEAR)
    # A flat map ranks nothing.
    return rmse, float(spearmanr(made, true).statistic) if np.ptp(made) and np.ptp(true) else 0.0


def _measure(
    chunk: Sequence[Frame],
    estimators: Mapping[str, DepthEstimator],
    resnet: ResNetFeatures | None,
    measures: Mapping[str, _Measures],
) -> None:
    fields = [find_field_of_view(frame.rgb) for frame in chunk]
    views = [square_view(frame.rgb, found) for frame, found in zip(chunk, fields, strict=True)]
    truths = {
        place: normalise(resize_depth(frame.depth[fields[place].window], SIZE), views[place].mask)
        for place, frame in enumerate(chunk)
        if frame.depth is not None
    }
    _describe(list(truths.values()), resnet, measures[TRUE_DEPTH])
    for name, estimator in estimators.items():
        maps = _depth_maps(estimator, chunk, fields)
        _describe(maps, resnet, measures[name])
        measures[name].errors.extend(
            depth_errors(maps[place], truth, views[place].mask) for place, truth in truths.items()
        )
    _describe([view.rgb for view in views], resnet, measures[COLOUR])


def _depth_maps(
    estimator: DepthEstimator, chunk: Sequence[Frame], fields: Sequence[FieldOfView]
) -> list[U8]:
    pairs = zip(chunk, fields, strict=True)
    views = [square_view(frame.rgb, found, estimator.size) for frame, found in pairs]
    depths = estimator.estimate(np.stack([view.rgb for view in views])).depth
    return [normalise(depth, view.mask) for depth, view in zip(depths, views, strict=True)]


def _describe(pictures: Sequence[U8], resnet: ResNetFeatures | None, into: _Measures) -> None:
    """Lines take a colour picture as grey, and ResNet-50 takes a grey one as colour."""
    for picture in pictures:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.ndim == 3 else picture
        into.shapes.append(shape_of(np.asarray(grey, np.uint8)))
    if resnet and pictures:
        small = np.stack([np.atleast_3d(resize(p, resnet.size, resnet.size)) for p in pictures])
        into.features.extend(resnet(np.broadcast_to(small, (*small.shape[:3], 3))))


def _depth_table(measures: Mapping[str, _Measures]) -> Table:
    means = {name: np.mean(found.errors, 0) for name, found in measures.items() if found.errors}
    rows = [
        {"estimator": name, "rmse": rmse, "rank correlation": correlation}
        for name, (rmse, correlation) in means.items()
    ]
    return Table("depth", "Estimated against true depth (the paper's Table 2)", rows)


def _retrieval_tables(measures: Mapping[str, _Measures], groups: I32) -> Iterator[Table]:
    cases = [
        ({"images": kind, "method": method}, scores)
        for kind, found in measures.items()
        for method, scores in _methods(found, groups)
    ]
    for key, title in (
        ("precision", "Precision at k (the paper's Tables 4 and 5, which call it F1)"),
        ("f1", "F1 at k"),
    ):
        rows = [
            {**case, **{f"top {k}": value for k, value in enumerate(getattr(scores, key), 1)}}
            for case, scores in cases
        ]
        yield Table(key, title, rows)


def _methods(found: _Measures, groups: I32) -> Iterator[tuple[str, Scores]]:
    yield "lines", score(rank_shapes(found.shapes), groups)
    yield "roll-tolerant", score(rank_shapes(found.shapes, roll=True), groups)
    if found.features:
        yield "ResNet-50", score(rank_vectors(np.stack(found.features)), groups)


def _distance_table(measures: Mapping[str, _Measures], groups: I32) -> Table:
    rows = []
    for kind, found in measures.items():
        row: dict[str, str | float] = {"images": kind}
        for distance in Distance:
            row[distance.value] = score(rank_shapes(found.shapes, distance), groups).precision[0]
        rows.append(row)
    return Table("distances", "Precision at 1 of each distance (the paper's Table 6)", rows)
