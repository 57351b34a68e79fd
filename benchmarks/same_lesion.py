"""Measure how well `combined` finds the same lesion in ClinicDB, beside four baselines.

    HAUSTRA_TEST_DATA=... python -m benchmarks.same_lesion

Every frame's centre crop is stored as an exam of its own, and all methods rank that one gallery.
The constants of `combined` were chosen with the queries of sequences 1, 5, 9 and so on. The figures
are for the queries of all other sequences. The first run takes about four minutes.
"""

import argparse
import csv
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks.cache import folder as cache_folder
from benchmarks.filling import cached_archive, store, working
from haustra import matching
from haustra.features.image_files import encode_jpeg
from haustra.features.view import resize
from haustra.matching.correlation import similarity
from haustra.matching.pairing import paper_pairs
from haustra.misfiles import open_misfiles
from haustra.misfiles.check import check_next
from haustra.scan.top_k import Candidates
from haustra.search import combined
from haustra.search.engine import search
from haustra.search.gallery import Gallery
from haustra.search.parameters import Parameters
from haustra.search.query import stored_query
from haustra.search.region import SMALLEST_SIDE
from haustra.search.results import Grade
from haustra.synthetic import tower_frame
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid
from haustra_workers.datasets import read_colour
from haustra_workers.evaluation.ranking import mean_average_precision, places
from haustra_workers.evaluation.resnet import ResNetFeatures

CROP = np.s_[44:244, 92:292]
NEAR, STILLS, TOWERS = 5, 5, 4
EVERYTHING = {"scope": "all", "group": "frame", "quality": "any", "k": 1000}


@dataclass
class Frames:
    names: list
    crops: list
    sequences: np.ndarray

    @classmethod
    def read(cls, folder):
        with (folder / "sequences.csv").open() as file:
            listed = list(csv.DictReader(file))
        names = [row["file"] for row in listed]
        crops = [read_colour(folder / "images" / name)[CROP].copy() for name in names]
        return cls(names, crops, np.array([int(row["sequence"]) for row in listed]))

    def __post_init__(self):
        self.rows = np.arange(len(self.names))
        self.same = self.sequences[:, None] == self.sequences
        self.near = self.same & (abs(self.rows[:, None] - self.rows) <= NEAR)
        runs = [np.flatnonzero(self.sequences == s) for s in np.unique(self.sequences)]
        spaced = [run[np.linspace(0, len(run) - 1, STILLS).round().astype(int)] for run in runs]
        self.stills = np.isin(self.rows, np.concatenate(spaced))

    def exam(self, row):
        """Its patient only serves to leave a lesion out, by `scope=others`."""
        return ImportedStudy(derived_uid(self.names[row]), patient_id=f"S{self.sequences[row]}")


class Searcher:
    def __init__(self, archive, stored):
        self.archive, self.stored = archive, stored
        self.row_of = {frame.uid: row for row, frame in stored.items()}

    def results(self, query, **given):
        found = search(self.archive, self.stored[query], Parameters(**EVERYTHING | given))
        return {self.row_of[result.sop_instance_uid]: result for result in found}

    def rows(self, query, **given):
        return np.array(list(self.results(query, **given)))


def precision(frames, query, ranked, gallery):
    relevant = np.flatnonzero(frames.same[query] & gallery & (frames.rows != query))
    return mean_average_precision([places(ranked, relevant)], len(frames.rows))


def far_first(frames, query, ranked):
    return frames.same[query, ranked[~frames.near[query, ranked]][0]]


def figures(frames, queries, everything, without_near, stills):
    """Each of the last three gives a query's ranking of one gallery."""
    measured = []
    for query in queries:
        ranked, few = everything(query), stills(query)
        # In a short sequence, a middle frame has no far one.
        far = (frames.same[query] & ~frames.near[query]).any()
        measured.append(
            [
                precision(frames, query, ranked, True),
                far_first(frames, query, ranked) if far else np.nan,
                far_first(frames, query, without_near(query)) if far else np.nan,
                precision(frames, query, few, frames.stills),
                frames.same[query, few[0]],
            ]
        )
    return np.nanmean(measured, axis=0)


def baselines(frames, features, queries, cache, folder):
    """For each, a function from a query and a gallery's rows to those rows, best first."""
    views = np.stack([resize(crop, *[ResNetFeatures.size] * 2) for crop in frames.crops])
    resnet = ResNetFeatures(None, cache)(views)
    histograms = np.stack([frame.colour.histograms for frame in features])
    colour = similarity(histograms, histograms, zoom=False)
    embeddings = np.stack([frame.embedding for frame in features])
    points = [frame.keypoints for frame in features]
    if not (file := folder / f"pairs-{len(points)}-{len(queries)}.npy").exists():
        np.save(file, [[len(paper_pairs(points[q], theirs)) for theirs in points] for q in queries])
    pairs = dict(zip(queries, np.load(file), strict=True))

    def ordered(scores, rows):
        return rows[np.argsort(-scores[rows], kind="stable")]

    def hybrid(query, rows):
        top, rest = np.split(ordered(colour[query], rows), [matching.candidate_count(False, True)])
        return np.concatenate([ordered(pairs[query], top), rest])

    return {
        "FP-HS": lambda q, rows: ordered(colour[q], rows),
        "FP-HS, then SIFT": hybrid,
        "ResNet-50": lambda q, rows: ordered(-np.linalg.norm(resnet - resnet[q], axis=1), rows),
        "DINOv2, block 6": lambda q, rows: ordered(embeddings @ embeddings[q], rows),
    }


def report_accuracy(frames, searcher, queries, cache):
    archive = searcher.archive
    with archive.database.read() as connection:
        asked = [stored_query(connection, searcher.stored[row]) for row in frames.rows]
    columns = archive.index.columns(asked[0].version_id)
    row_of = {query.origin.feature_id: row for row, query in enumerate(asked)}
    rows = np.array([row_of[id_] for id_ in columns["feature"].tolist()])

    def without_near(query):
        # No filter of `search` leaves out a window of frames, so this calls its ranking.
        gallery = Gallery(
            columns, Candidates(~frames.near[query, rows]), archive.feature_cache.read
        )
        return rows[[hit.row for hit in combined.rank(asked[query], gallery, Parameters())]]

    rivals = baselines(frames, [q.features for q in asked], queries, cache, archive.settings.data)
    table = {
        name: figures(
            frames,
            queries,
            lambda q, rank=rank: rank(q, np.delete(frames.rows, q)),
            lambda q, rank=rank: rank(q, frames.rows[~frames.near[q]]),
            lambda q, rank=rank: rank(q, frames.rows[frames.stills & (frames.rows != q)]),
        )
        for name, rank in rivals.items()
    }
    least_error = 1 - np.max(list(table.values()), axis=0)
    table["combined"] = figures(
        frames, queries, searcher.rows, without_near, lambda q: searcher.rows(q, device="Stills")
    )
    table["error, of the least"] = (1 - table["combined"]) / least_error
    heads = "mAP", "far top 1", "near unstored", "stills: mAP", "stills: top 1"
    print(f"{'':20}", *(f"{head:>13}" for head in heads))
    for name, values in table.items():
        print(f"{name:20}", *(f"{value:13.3f}" for value in values))


def report_grades(frames, searcher, queries):
    galleries = {
        "every frame": {},
        "five stills": {"device": "Stills"},
        "lesion not stored": {"scope": "others"},
    }
    print("\nTop 10: right results of all in each grade; then queries by their best grade")
    for name, given in galleries.items():
        found = {query: searcher.results(query, k=10, **given) for query in queries}
        graded = [(r.grade, frames.same[q, row]) for q in queries for row, r in found[q].items()]
        best = [min((r.grade for r in found[q].values()), key=list(Grade).index) for q in queries]
        for grade in Grade:
            right = [same for its, same in graded if its is grade]
            share = best.count(grade) / len(best)
            print(f"{name:20} {grade:9} {sum(right):5} of {len(right):5}   {share:.3f}")


def report_regions(frames, searcher, queries, masks):
    measured = []
    for query in queries:
        mask = read_colour(next(masks.glob(f"{Path(frames.names[query]).stem}.*")))[CROP]
        box = cv2.boundingRect((mask[..., 0] > 127).view(np.uint8))
        if min(box[2:]) >= SMALLEST_SIDE:
            ranked = searcher.rows(query, region=",".join(map(str, box)))
            first = frames.same[query, ranked[0]], far_first(frames, query, ranked)
            measured.append([precision(frames, query, ranked, True), *first, box[2] * box[3]])
    *means, area = np.mean(measured, axis=0)
    share = area / mask[..., 0].size
    print(f"\nThe polyp's box as the region: {len(measured)} queries, {share:.0%} of the crop")
    print("mAP {:.3f}, top 1 {:.3f}, far top 1 {:.3f}".format(*means))


def report_towers(frames, queries, cache):
    """The stills again, bare and then each on one of four towers, with text beside and over it."""
    rows = frames.rows[frames.stills]
    towers = dict(zip(rows, np.random.default_rng(0).integers(TOWERS, size=len(rows)), strict=True))
    pictures = {
        "bare": {row: frames.crops[row] for row in rows},
        "on towers": {row: on_tower(frames.crops[row], towers[row]) for row in rows},
    }
    print("\nStills alone: mAP, and the share of wrong results in the top 10 on the query's tower")
    for name, shown in pictures.items():
        archive = cached_archive(cache / name)
        stored = {row: store(archive, shown[row], frames.exam(row), "Stills") for row in rows}
        with working(archive):
            searcher = Searcher(archive, stored)
            ranked = {q: searcher.rows(q, device="Stills") for q in queries if q in towers}
        mean = np.mean([precision(frames, q, found, frames.stills) for q, found in ranked.items()])
        tops = [(query, row) for query, found in ranked.items() for row in found[:10]]
        alike = [towers[q] == towers[row] for q, row in tops if not frames.same[q, row]]
        print(f"{name:20} {mean:.3f} {np.mean(alike):.3f}")
    report_misfiles(searcher, {row: shown[row] for row in ranked})


def report_misfiles(searcher, pictures):
    """Store each picture again under another patient: smaller, darker and as a coarse JPEG."""
    archive, right = searcher.archive, set()
    for row, rgb in pictures.items():
        copy = encode_jpeg(cv2.convertScaleAbs(resize(rgb, 640, 360), alpha=0.85), 70)
        stored = store(archive, copy, ImportedStudy(derived_uid("copy", row), patient_id=f"C{row}"))
        right.add((searcher.stored[row].uid, stored.uid))
    with working(archive):
        found = flags(archive)
    print(f"Misfiles: {len(found & right)} of {len(right)} copies, and {len(found - right)} others")


def flags(archive):
    while check_next(archive):
        pass
    with archive.database.read() as connection:
        return {(flag.first.uid, flag.second.uid) for flag in open_misfiles(connection, 10_000)}


def on_tower(crop, tower):
    lines = [f"ID {7130 + 1111 * tower}", f"SCOPE {tower}-H190", f"0{tower + 1}/03/2024"]
    frame, tissue = tower_frame(crop, int(tower), lines, 854, 480)
    x, y, _, _ = cv2.boundingRect(tissue.view(np.uint8))
    for number, line in enumerate(lines):
        place = x + 30, y + 130 + 50 * int(tower) + 24 * number
        cv2.putText(frame, line, place, cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255,) * 3, 1, cv2.LINE_AA)
    return frame


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tuning", action="store_true", help="Ask the tuning sequences instead.")
    options, folder = parser.parse_args(), Path(os.environ["HAUSTRA_TEST_DATA"]) / "clinicdb"
    cache = cache_folder("same-lesion")
    frames, archive = Frames.read(folder), cached_archive(cache / "crops")
    queries = frames.rows[(frames.sequences % 4 == 1) == options.tuning].tolist()
    stored = {
        row: store(archive, crop, frames.exam(row), "Stills" if frames.stills[row] else "")
        for row, crop in enumerate(frames.crops)
    }
    print(f"{len(queries)} queries among {len(stored)} frames")
    with working(archive):
        searcher = Searcher(archive, stored)
        report_accuracy(frames, searcher, queries, cache)
        report_grades(frames, searcher, queries)
        report_regions(frames, searcher, queries, folder / "masks")
    print(f"\nMisfile flags between lesions: {len(flags(archive))}")
    report_towers(frames, queries, cache)


if __name__ == "__main__":
    main()
