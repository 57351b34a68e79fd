"""Haustra's depth against DPT's and against blurred brightness, after the same field-of-view step.

    HAUSTRA_TEST_DATA=... python -m benchmarks.depth_accuracy [--sheet sheet.png]

The first run computes DPT for 182 frames, which the cache then keeps.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks import cache
from haustra.features.depth_map import normalise
from haustra.features.field_of_view import find_field_of_view
from haustra.features.view import SIZE, resize, square_view
from haustra_workers.datasets import colour_files, read_colour, read_frame, resize_depth
from haustra_workers.depth import Estimates, load_estimator
from haustra_workers.depth.cached import CachedEstimator
from haustra_workers.evaluation.depth_lines import depth_errors
from haustra_workers.evaluation.report import Report, Table, print_report

RIM = 8
"""The width of the bands inside and outside a polyp's outline, in pixels of the depth map."""


class Brightness:
    """The baseline that sees only shading: the darker, the farther."""

    size = SIZE

    def estimate(self, views):
        grey = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY).astype(np.float32) for view in views]
        return Estimates(np.stack([-cv2.GaussianBlur(one, (0, 0), 8) for one in grey]), None)


@dataclass(frozen=True)
class Case:
    """One frame's square view, what is known of it, and each estimator's depth map."""

    view: object
    truth: np.ndarray
    maps: dict


def case_of(rgb, truth, estimators):
    field = find_field_of_view(rgb)
    maps = {}
    for name, estimator in estimators.items():
        view = square_view(rgb, field, estimator.size)
        maps[name] = normalise(estimator.estimate(view.rgb[None]).depth[0], view.mask)
    return Case(square_view(rgb, field), resize_depth(truth[field.window], SIZE), maps)


def depth_cases(folder, estimators, bright_is_near):
    frames = (read_frame(file, bright_is_near) for file in colour_files(folder))
    return [case_of(frame.rgb, frame.depth, estimators) for frame in frames]


def polyp_cases(folder, estimators):
    cases = []
    for file in colour_files(folder)[::3]:
        polyp = read_colour(folder / "masks" / f"{file.stem}.png")[..., 0] / np.float32(255)
        cases.append(case_of(read_colour(file), polyp, estimators))
    return cases


def depth_error(case, name):
    truth = normalise(case.truth, case.view.mask)
    return 1 - depth_errors(case.maps[name], truth, case.view.mask)[1]


def rim_contrasts(case, name):
    """For each pixel just outside the polyp, its depth less that of the polyp's nearby rim."""
    polyp = (case.truth > 0.5).view(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM + 1,) * 2)
    rim = ((polyp > cv2.erode(polyp, disc)) & case.view.mask).astype(np.float32)
    wall = (cv2.dilate(polyp, disc) > polyp) & case.view.mask
    total, weight = (cv2.GaussianBlur(a, (0, 0), RIM)[wall] for a in (rim * case.maps[name], rim))
    near_rim = weight > 0
    return case.maps[name][wall][near_rim] - total[near_rim] / weight[near_rim]


def rim_is_nearer(case, name):
    return rim_contrasts(case, name).mean() > 0


def outline_nearer(case, name):
    return (rim_contrasts(case, name) > 0).mean()


def rows(parts, measure, names):
    for label, cases in parts.items():
        means = {name: float(np.mean([measure(case, name) for case in cases])) for name in names}
        yield {"frames": f"{label} ({len(cases)})", **means}


def write_sheet(cases, path):
    """Each view, then its depth maps in the order of the tables' columns. Red is far."""
    strips = []
    for case in cases:
        maps = [cv2.applyColorMap(grey, cv2.COLORMAP_TURBO) for grey in case.maps.values()]
        tiles = [tile * case.view.mask[..., None] for tile in (case.view.rgb[..., ::-1], *maps)]
        strips.append(np.hstack([resize(tile, 160, 160) for tile in tiles]))
    half = len(strips) // 2
    cv2.imwrite(str(path), np.hstack([np.vstack(strips[:half]), np.vstack(strips[half:])]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="haustra", help="as in HAUSTRA_DEPTH_MODEL")
    parser.add_argument("--sheet", type=Path, help="write a contact sheet to this PNG file")
    options = parser.parse_args()
    data = Path(os.environ["HAUSTRA_TEST_DATA"])
    estimators = {
        "Haustra": load_estimator(options.model),
        "DPT": CachedEstimator(load_estimator("dpt"), cache.folder("depth-accuracy")),
        "brightness": Brightness(),
    }
    endoslam = depth_cases(data / "endoslam", estimators, bright_is_near=True)
    simcol = depth_cases(data / "simcol", estimators, bright_is_near=False)
    kvasir = polyp_cases(data / "kvasir", estimators)

    # The first third of EndoSLAM and the first half of Kvasir guided the design.
    depths = {"EndoSLAM": endoslam, "EndoSLAM, unseen": endoslam[len(endoslam) // 3 :]}
    polyps = {"Kvasir": kvasir, "Kvasir, unseen": kvasir[len(kvasir) // 2 :]}
    measures = [
        ("1 − rank correlation with true depth", depth_error, {**depths, "SimCol": simcol}),
        ("Share of frames whose polyp's rim is nearer than the wall", rim_is_nearer, polyps),
        ("Share of the outline along which it is nearer", outline_nearer, polyps),
    ]
    tables = [
        Table(measure.__name__, title, list(rows(parts, measure, estimators)))
        for title, measure, parts in measures
    ]
    print_report(Report({"weights": estimators["Haustra"].fingerprint}, tables))
    if options.sheet:
        write_sheet([*kvasir[:13], endoslam[0], endoslam[15], simcol[0]], options.sheet)


if __name__ == "__main__":
    main()
