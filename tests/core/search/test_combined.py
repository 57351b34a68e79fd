"""`combined` on an index in memory, and its parts against plain transcriptions."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.in_process import estimator
from harness.objects import rendered
from haustra import matching
from haustra.index.rows import DTYPES, as_columns
from haustra.scan.top_k import Candidates
from haustra.search import combined, diffusion, likeness
from haustra.search.gallery import Gallery
from haustra.search.likeness import Looks
from haustra.search.parameters import Parameters
from haustra.search.query import Query
from haustra.search.results import Grade
from haustra_workers.indexing.pipeline import complete, prepare

pytestmark = pytest.mark.slow

SITES = 6


@cache
def measured(site, visit=0):
    return complete([prepare(rendered(site, visit), estimator())], estimator())[0]


@cache
def stored(embedded=True):
    """Two visits to each site, as index columns and as database rows."""
    frames = [measured(site, visit) for site in range(SITES) for visit in range(2)]
    if not embedded:
        frames = [replace(frame, embedding=frame.embedding * 0) for frame in frames]
    rows = [frame.to_row() for frame in frames]
    labels = dict.fromkeys(["date", "time", "device", "procedure"], "")
    records = [
        SimpleNamespace(**row, **labels, id=n, study_id=n, patient_id=n, outside_body=False)
        for n, row in enumerate(rows)
    ]
    columns = {name: v.astype(DTYPES[name].base) for name, v in as_columns(records).items()}
    return frames, columns, rows


def ranked(query, frames, exams=None, group=False, k=1000, embedded=True):
    """Search an index that holds the stored frames with these numbers, in this order."""
    features, columns, rows = stored(embedded)
    numbers = np.arange(len(frames), dtype=np.int32)
    columns = {name: column[np.array(frames, int)] for name, column in columns.items()}
    columns |= {"feature": numbers, "study": numbers if exams is None else np.int32(exams)}
    gallery = Gallery(
        columns,
        Candidates(np.ones(len(frames), bool), columns["study"] if group else None),
        lambda column, ids: {id_: rows[frames[id_]][column.key] for id_ in ids},
    )
    return combined.rank(Query(1, features[query], None), gallery, Parameters(k=k))


def test_the_index_takes_at_most_3_kb_a_frame():
    assert sum(dtype.itemsize for dtype in DTYPES.values()) <= 3000


@pytest.mark.parametrize("embedded", [True, False])
@pytest.mark.parametrize("query", range(0, 2 * SITES, 2))
def test_a_copy_comes_first_and_then_the_same_site(query, embedded):
    hits = ranked(query, range(2 * SITES), embedded=embedded)
    assert [hit.row for hit in hits[:2]] == [query, query + 1]
    assert hits[0].details["grade"] is Grade.STRONG
    assert all(hit.details["grade"] is not Grade.STRONG for hit in hits[2:])
    for hit in hits:
        signals = hit.details["signals"]
        assert tuple(signals) == combined.SIGNALS
        assert min(signals.values()) >= 0
        assert (signals["appearance"] > 0) == embedded
        assert sum(signals.values()) == pytest.approx(hit.score)
        assert 0 < hit.score < 1


def test_an_empty_gallery_and_one_frame():
    assert ranked(0, []) == []
    assert [hit.row for hit in ranked(0, [5])] == [0]


def test_the_order_of_arrival_does_not_matter():
    frames = list(range(1, 2 * SITES))
    forth, back = ranked(0, frames), ranked(0, frames[::-1])
    assert [frames[hit.row] for hit in forth] == [frames[::-1][hit.row] for hit in back]
    assert [hit.score for hit in forth] == pytest.approx([hit.score for hit in back], abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 5)), max_size=20), st.integers(1, 9))
def test_k_and_group_only_cut_one_order_even_past_the_shortlist(rows, k):
    frames, exams = [frame for frame, _ in rows], [exam for _, exam in rows]
    with pytest.MonkeyPatch.context() as patch:
        for name, small in ("SHORTLIST", 4), ("_SHORTLISTED_STUDIES", 2), ("_MATCHED", 2):
            patch.setattr(combined, name, small)
        whole = ranked(0, frames, exams)
        cut, grouped = ranked(0, frames, exams, k=k), ranked(0, frames, exams, True, k)
    assert sorted(hit.row for hit in whole) == list(range(len(rows)))
    assert [hit.score for hit in whole] == sorted((hit.score for hit in whole), reverse=True)
    assert cut == whole[:k]
    firsts = {}
    for hit in whole:
        firsts.setdefault(exams[hit.row], hit)
    assert grouped == list(firsts.values())[:k]


def test_a_long_video_does_not_shut_another_exam_out_of_the_check():
    video = combined.SHORTLIST + 10
    _, other = ranked(0, [0] * video + [1], [0] * video + [1], group=True)
    assert other.details["verified"]


def test_the_scan_is_the_weighted_sum_of_three_similarities():
    frames, columns, _ = stored()
    means = np.array([frame.shape.lines.reshape(32, -1).mean(axis=1) for frame in frames])
    signals = [
        [frame.embedding @ frames[0].embedding for frame in frames],
        matching.colour_similarity(frames[0].colour, columns),
        1 / (1 + abs(means - means[0]).mean(axis=1) / 40) ** 2,
    ]
    expected = np.transpose(signals) * likeness.WEIGHTS
    query, allowed = Looks.of(frames[0]), np.arange(len(frames)) != 3
    assert likeness.shares(query, Looks(columns)) == pytest.approx(expected, abs=2e-3)
    scanned = likeness.scan(query, columns, allowed)
    assert scanned == pytest.approx(expected.sum(axis=1) * allowed, abs=3e-3)


def test_diffusion_follows_a_chain_of_views_past_a_nearer_stranger():
    chain = [(step, 0) for step in np.arange(12) / 2]
    strangers = np.random.default_rng(0).normal((0, 3), 0.1, (12, 2))
    points = np.vstack([chain, strangers])
    alike = np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / 4)
    assert alike[0, 11] < alike[0, 12:].min()
    linked = diffusion.connection(alike)
    assert linked[:11].min() > linked[11:].max()


def test_a_result_that_was_never_compared_is_not_said_to_have_failed_the_check():
    hits = ranked(0, [0, 2] * 30)
    said = {(hit.details["matches"] is not None, hit.details["verified"]) for hit in hits}
    assert said == {(True, True), (True, False), (False, None)}
