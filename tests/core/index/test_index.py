"""The index follows the database, and can always be made again from it."""

import shutil
import threading

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from harness.in_process import indexed, put
from harness.objects import image
from haustra.archive import Archive
from haustra.catalog import change_log
from haustra.db.schema import features
from haustra.index.table import Table
from haustra.scan.top_k import Candidates, best
from haustra.search.engine import search
from haustra.search.parameters import Parameters

EVERYTHING = Parameters(scope="all", group="frame")
DTYPES = {"id": np.dtype(np.int64), "pair": np.dtype((np.uint8, (2,)))}


def rows(ids):
    return {"id": np.array(ids), "pair": np.array([[id_ % 256, 1] for id_ in ids]).reshape(-1, 2)}


@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 4))),
    st.integers(1, 6),
    st.booleans(),
)
def test_best_equals_a_plain_sort(table, k, grouped):
    scores, allowed, groups = np.array(table, int).reshape(-1, 3).T
    ranked = sorted(np.flatnonzero(allowed), key=lambda row: -scores[row])
    if grouped:
        ranked = [row for i, row in enumerate(ranked) if groups[row] not in groups[ranked[:i]]]
    candidates = Candidates(allowed.astype(bool), groups.astype(np.int32) if grouped else None)
    assert best(scores.astype(np.float32), candidates, k).tolist() == ranked[:k]


def test_a_reader_sees_only_committed_rows_as_the_table_grows(tmp_path):
    writer, reader = Table(tmp_path / "t", DTYPES), Table(tmp_path / "t", DTYPES)
    writer.commit(state := writer.append(writer.create(), rows(range(1000))))
    writer.append(state, rows([-1] * 500))  # This writer is killed before its commit.
    assert reader.columns(reader.state())["id"].tolist() == list(range(1000))
    writer.commit(writer.append(writer.state(), rows(range(1000, 5000))))
    assert np.array_equal(reader.columns(reader.state())["pair"], rows(range(5000))["pair"])
    assert Table(tmp_path / "t", {"id": np.dtype(np.int32)}).state() is None


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["removed", "state", "column", "rebuilt"])
def test_a_damaged_index_is_made_again_with_the_same_answers(archive, damage):
    query, *_ = indexed(archive, *(image(site, number=site) for site in range(4)))
    before, root = search(archive, query, EVERYTHING), archive.settings.index_root
    if damage == "removed":
        shutil.rmtree(root)
    elif damage == "rebuilt":
        assert archive.index.rebuild(1) == 4
    else:
        next(root.rglob("state.json" if damage == "state" else "lines")).write_bytes(b"{")
    assert search(Archive(archive.settings), query, EVERYTHING) == before
    assert search(archive, query, EVERYTHING) == before


@pytest.mark.slow
def test_a_frame_is_searchable_at_its_commit_and_gone_at_its_deletion(archive):
    query, first = indexed(archive, image(0, number=0), image(1, number=1))
    assert [result.sop_instance_uid for result in search(archive, query, EVERYTHING)] == [first.uid]
    [second] = indexed(archive, image(2, number=2))
    with archive.database.write() as connection:
        connection.execute(features.delete().where(features.c.id == 2))
        change_log.record(connection, 1, [2])
    assert [result.sop_instance_uid for result in search(archive, query, EVERYTHING)] == [
        second.uid
    ]
    assert not any(column[1].any() for column in archive.index.columns(1).values())


def test_a_change_never_appears_before_an_earlier_one(archive):
    """The first writer is slow to commit; a reader that passed it would miss its frame for good."""

    def second_writer():
        with archive.database.write() as connection:
            change_log.record(connection, 1, [20])

    with archive.database.write() as connection:
        change_log.record(connection, 1, [10])
        (second := threading.Thread(target=second_writer)).start()
        second.join(0.3)
        with archive.database.read() as reader:
            assert change_log.after(reader, 1, 0, 9) == ([], 0)
    second.join()
    with archive.database.read() as reader:
        assert change_log.after(reader, 1, 0, 9) == ([10, 20], 2)
        assert reader.scalar(sa.text("SELECT last_change FROM archive")) == 2


@pytest.mark.slow
def test_a_date_that_comes_with_a_later_object_makes_the_exam_a_prior(archive):
    query, undated = indexed(archive, image(0, "now", StudyDate="20240101"), image(1, "then"))
    assert search(archive, query, Parameters()) == []
    put(archive, image(2, "then", 2, StudyDate="20200101"))
    assert [r.sop_instance_uid for r in search(archive, query, Parameters())] == [undated.uid]
