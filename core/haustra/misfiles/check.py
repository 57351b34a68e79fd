"""Following the change log, to look for each new frame among other patients' earlier ones."""

import numpy as np
import sqlalchemy as sa

from haustra import matching
from haustra.archive import Archive
from haustra.arrays import F32
from haustra.catalog import change_log
from haustra.catalog.lookup import SERVING
from haustra.db import schema
from haustra.features.keypoints import Keypoints
from haustra.index.rows import Standing
from haustra.index.table import Columns
from haustra.matching import tissue
from haustra.misfiles.flags import flag
from haustra.scan.top_k import Candidates, best
from haustra.search import likeness
from haustra.search.gallery import Gallery, StaleIndexError
from haustra.search.likeness import Looks
from haustra.topology.kernels import COARSE, sift

_BATCH = 64
_GREYS = 32
"""A copy's depth lines differ by less than this on average, and few other frames' do."""
_LIKENESS = 0.8
_PATIENTS = 3
"""A picture that this many other patients have too is a test card or a logo."""
_LEAST_CELLS = 12


def check_next(archive: Archive) -> bool:
    """Check one batch of frames, and say whether there was one. Any number of hosts may call it."""
    versions = schema.versions
    with archive.database.read() as connection:
        cursor = sa.select(*versions.c["id", "checked_position"]).where(versions.c.id == SERVING)
        version_id, start = connection.execute(cursor).one()
        ids, end = change_log.after(connection, version_id, start, _BATCH)
    if not ids:
        return False
    columns = archive.index.columns(version_id)
    # Blank, dark and blurred frames look the same for every patient.
    usable = Candidates(columns["standing"] == Standing.GOOD.value)
    gallery = Gallery(columns, usable, archive.feature_cache.read)
    rows = np.flatnonzero(np.isin(columns["feature"], ids) & usable.allowed).tolist()
    try:
        found = [(original, row) for row in rows if (original := find_original(gallery, row)) >= 0]
    except StaleIndexError:
        return True
    with archive.database.write() as connection:
        # Of hosts that checked the same batch, only the first moves the cursor.
        unmoved = (versions.c.id == version_id) & (versions.c.checked_position == start)
        move = versions.update().where(unmoved).values(checked_position=end)
        if connection.execute(move).rowcount:
            for pair in found:
                flag(connection, columns["feature"][list(pair)].tolist())
    return True


def find_original(gallery: Gallery, row: int) -> int:
    """The earlier row of another patient that shows the same scene, or −1."""
    suspects = _suspects(gallery.columns, gallery.candidates, row)
    if not suspects:
        return -1
    ours, *theirs = gallery.keypoints(np.array([row, *suspects]))
    ties = np.zeros(len(theirs), np.float32)
    compared = matching.compare(ours, theirs, ties, zoom=False, paper=False)
    same = [s for s, c in zip(suspects, compared, strict=True) if _is_whole(ours, c)]
    return same[0] if 0 < len(same) < _PATIENTS else -1


def _suspects(columns: Columns, usable: Candidates, row: int) -> list[int]:
    """The likest frame of each of a few other patients, if it is like enough."""
    lines, patients = columns["lines_coarse"], columns["patient"]
    near = sift(lines[row].copy(), lines, usable.allowed, 0, row, 1, _GREYS * COARSE)
    others = np.zeros(row, np.bool_)
    others[near[patients[near] != patients[row]]] = True
    alike = likeness.scan(Looks.at(columns, np.array([row])), columns, others)
    suspects: list[int] = best(alike, Candidates(alike >= _LIKENESS, patients), _PATIENTS).tolist()
    return suspects


def _is_whole(ours: Keypoints, comparison: matching.Comparison) -> bool:
    """Whether verified matches lie all over the tissue. An overlay's lie only where it is."""
    needed = max(_cells(ours, ours.blobs) / 2, _LEAST_CELLS)
    return comparison.verified and _cells(ours, comparison.pairs) >= needed


def _cells(keypoints: Keypoints, points: F32) -> int:
    """How many cells of a grid over the field of view hold one of some (n, ≥ 2) points."""
    return int(tissue.cells(points, keypoints.box).sum())
