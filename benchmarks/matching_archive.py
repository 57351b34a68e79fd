"""Check that the first stage of `zoom` keeps its answer among 100,000 distractors.

    HAUSTRA_TEST_DATA=... python -m benchmarks.matching_archive

Queries are altered close-ups of every second Kvasir frame. Distractors come from the other Kvasir
frames and from ClinicDB: 12,500 random views (50 to 100% of the area, at any angle, stretched by up
to 15%) are each stored in their 8 mirror images and quarter turns. A view's keypoints are found
once, and turned. Each of the 8 has its own white balance, and its colour is taken at 96 pixels.

It also compares the paper's first stage, as the server runs it, with an exact scan of all FP-HS
histograms. The first run takes about ten minutes, and writes 1.4 GB.
"""

import os
import shelve
import time
from pathlib import Path

import cv2
import numpy as np
from rich.progress import track

from benchmarks.cache import folder as cache_folder
from haustra import matching
from haustra.features.colour import Colour, colour_of
from haustra.features.field_of_view import find_field_of_view
from haustra.features.keypoints import SIDE, Keypoints, keypoints_of
from haustra.features.view import FieldOfView, square_view
from haustra.matching import correlation
from haustra.scan.top_k import Candidates
from haustra_workers.datasets import colour_files, read_colour
from haustra_workers.evaluation.close_ups import AREAS, cut

VIEWS, TURNS, THUMBNAIL = 12_500, 8, 96
PAPER_QUERIES = 24


def features(rgb, field):
    return colour_of(rgb, field), keypoints_of(rgb, field)


def random_view(source, rng):
    centre = (SIDE - 1) / 2
    zoom = rng.uniform(0.5, 1) ** -0.5
    warp = cv2.getRotationMatrix2D((centre, centre), rng.uniform(0, 360), zoom)
    warp[0] *= rng.uniform(0.85, 1.15)
    warp[:, 2] += rng.uniform(-1, 1, 2) * (zoom - 1) * centre
    rgb = cv2.warpAffine(source.rgb, warp, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
    mask = source.mask.view(np.uint8)
    return rgb, cv2.warpAffine(mask, warp, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT) > 0


def turned_image(image, turn):
    return np.ascontiguousarray(np.rot90(image[::-1] if turn >= 4 else image, turn))


def turned_keypoints(keypoints, turn):
    x, y, sigma, direction, contrast = keypoints.blobs.T
    cells = keypoints.descriptors.reshape(-1, 4, 4, 8)
    if turn >= 4:
        y, direction, cells = SIDE - 1 - y, -direction, cells[:, ::-1, :, -np.arange(8)]
    for _ in range(turn % 4):
        x, y, direction = y, SIDE - 1 - x, direction - np.pi / 2
    blobs = np.column_stack([x, y, sigma, direction % (2 * np.pi), contrast])
    return Keypoints.from_bytes(Keypoints(keypoints.box, blobs, cells).to_bytes())


def store_distractors(store, files):
    rng, rows = np.random.default_rng(0), []
    for number, file in enumerate(track(files, "Making distractors")):
        rgb = read_colour(file)
        source = square_view(rgb, find_field_of_view(rgb), SIDE)
        for view in range(VIEWS * number // len(files), VIEWS * (number + 1) // len(files)):
            rgb, mask = random_view(source, rng)
            keypoints = keypoints_of(rgb, FieldOfView(0, 0, mask))
            samples = np.ix_(*[np.arange(THUMBNAIL) * SIDE // THUMBNAIL] * 2)
            colours = []
            for turn in range(TURNS):
                small = cv2.transform(rgb[samples], np.diag(rng.uniform(0.9, 1.1, 3)))
                field = FieldOfView(0, 0, turned_image(mask[samples], turn))
                colours.append(colour_of(turned_image(small, turn), field))
            store[f"keypoints {view}"] = keypoints.to_bytes()
            store[f"colours {view}"] = [colour.to_bytes() for colour in colours]
            turned = [turned_keypoints(keypoints, turn) for turn in range(TURNS)]
            rows.append(matching.columns(colours, turned))
    store["columns"] = {name: np.concatenate([r[name] for r in rows]) for name in rows[0]}


def store_queries(store, files):
    rng, scenes, close_ups = np.random.default_rng(1), [], {area: [] for area in AREAS}
    for file in track(files, "Cutting close-ups"):
        rgb = read_colour(file)
        field = find_field_of_view(rgb)
        scenes.append(features(rgb, field))
        for area in AREAS:
            picture = cut(rgb, field, area, rng, altered=True).rgb
            close_ups[area].append(features(picture, find_field_of_view(picture)))
    store["queries"] = scenes, close_ups


class Archive:
    """The distractors, then the queries' scenes."""

    FIRST_SCENE = VIEWS * TURNS

    def __init__(self, store, scenes):
        self.store, self.scenes = store, scenes
        own = matching.columns(*zip(*scenes, strict=True))
        self.columns = {n: np.concatenate([c, own[n]]) for n, c in store["columns"].items()}
        self.blobs = [blob for view in range(VIEWS) for blob in store[f"colours {view}"]]
        self.blobs += [colour.to_bytes() for colour, _ in scenes]

    def colours(self, rows):
        return [Colour.from_bytes(self.blobs[row]) for row in rows]

    def keypoints(self, row):
        if row >= self.FIRST_SCENE:
            return self.scenes[row - self.FIRST_SCENE][1]
        view, turn = divmod(row, TURNS)
        return turned_keypoints(Keypoints.from_bytes(self.store[f"keypoints {view}"]), turn)

    def shortlist(self, query, zoom, paper, without=()):
        allowed = np.ones(len(self.blobs), bool)
        allowed[list(without)] = False
        arguments = (
            query[0],
            self.columns,
            Candidates(allowed),
            matching.candidate_count(zoom, paper),
        )
        return matching.shortlist(
            *arguments, zoom=zoom, paper=paper, keypoints=query[1], load=self.colours
        )

    def exact_scores(self, queries, zoom):
        ours = np.stack([colour.histograms for colour, _ in queries])
        scores = []
        for rows in np.array_split(np.arange(len(self.blobs)), 800):
            theirs = np.stack([colour.histograms for colour in self.colours(rows)])
            scores.append(correlation.similarity(ours, theirs, zoom=zoom))
        return np.hstack(scores)


def report_close_ups(archive, close_ups, exact):
    print("area  in the top 100: FP-HS, ours   first: ours   verified a distractor   scan, ms")
    for (area, queries), scores in zip(close_ups.items(), exact, strict=True):
        results = []
        for number, query in enumerate(queries):
            right, start = archive.FIRST_SCENE + number, time.perf_counter()
            rows, ties = archive.shortlist(query, zoom=True, paper=False)
            elapsed = time.perf_counter() - start
            targets = [archive.keypoints(row) for row in rows]
            compared = matching.compare(query[1], targets, ties, zoom=True, paper=False)
            first = rows[np.argmax([comparison.score for comparison in compared])]
            fooled = any(c.verified for c, r in zip(compared, rows, strict=True) if r != right)
            by_colour = (scores[number] > scores[number, right]).sum() < len(rows)
            results.append((by_colour, right in rows, first == right, fooled, 1000 * elapsed))
        figures = "{:21.3f} {:6.3f} {:12.3f} {:23.3f} {:10.1f}".format(*np.mean(results, axis=0))
        print(f"{area:4.0%} {figures}")


def report_paper(archive, name, queries, exact, zoom):
    kept = []
    for number, (query, scores) in enumerate(zip(queries, exact, strict=False)):
        rows, _ = archive.shortlist(query, zoom, paper=True, without=[archive.FIRST_SCENE + number])
        scores[archive.FIRST_SCENE + number] = -1
        truth = np.argsort(-scores, kind="stable")[: len(rows)]
        kept.append((np.isin(truth[:10], rows).mean(), np.isin(truth, rows).mean()))
    ten, whole = np.mean(kept, axis=0)
    print(f"method=paper, {name}: {ten:.3f} of the exact top 10, {whole:.3f} of all candidates")


def main():
    cache, data = cache_folder("matching-archive"), Path(os.environ["HAUSTRA_TEST_DATA"])
    kvasir = colour_files(data / "kvasir")
    with shelve.open(cache / "matching-archive") as store:
        if "columns" not in store:
            store_distractors(store, kvasir[::2] + colour_files(data / "clinicdb"))
        if "queries" not in store:
            store_queries(store, kvasir[1::2])
        scenes, close_ups = store["queries"]
        archive = Archive(store, scenes)
        print(f"{len(archive.blobs):,} frames, {len(scenes)} queries of each size")
        exact = np.split(archive.exact_scores([q for a in AREAS for q in close_ups[a]], True), 3)
        report_close_ups(archive, close_ups, exact)
        report_paper(archive, "zoom", close_ups[0.25][:PAPER_QUERIES], exact[1], zoom=True)
        whole = scenes[:PAPER_QUERIES]
        report_paper(archive, "duplicate", whole, archive.exact_scores(whole, False), zoom=False)


if __name__ == "__main__":
    main()
