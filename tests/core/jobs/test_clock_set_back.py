"""What a dead process held does not wait for a clock that was set back to catch up."""

import pytest

from harness.in_process import put
from harness.objects import image
from harness.web import TESTER
from haustra.db import schema
from haustra.export import leases, snapshot
from haustra.export.cohort import parse_order
from haustra.jobs import heartbeats, job_queue
from haustra.lifecycle import purge
from haustra.pacs import outbox

LEASE = 15


def set_clock_back(archive, seconds=3600):
    """To the archive, that is the same as each stored time moving ahead."""
    times = [
        schema.jobs.c.leased_until,
        schema.exports.c.leased_until,
        schema.errands.c.due_at,
        schema.erasures.c.due_at,
        schema.workers.c.seen_at,
    ]
    with archive.database.write() as connection:
        for column in times:
            connection.execute(column.table.update().values({column: column + seconds}))


def add_errand(archive):
    with archive.database.write() as connection:
        outbox.add(connection, outbox.Kind.PRIORS, "PACS", "key", asked_by="tester")


def test_a_held_job_is_taken_over(archive):
    put(archive, image())
    assert job_queue.claim(archive.database, [1], 8, LEASE)
    assert not job_queue.claim(archive.database, [1], 8, LEASE)
    set_clock_back(archive)
    assert job_queue.claim(archive.database, [1], 8, LEASE)


def test_a_small_correction_of_the_clock_takes_no_job_from_its_worker(embedded):
    put(embedded, image())
    assert job_queue.claim(embedded.database, [1], 8, LEASE)
    set_clock_back(embedded, 5)
    assert not job_queue.claim(embedded.database, [1], 8, LEASE)


def test_a_held_export_is_taken_over(archive):
    snapshot.start(archive, TESTER, parse_order({"project": "polyps"}), served=True)
    assert leases.claim(archive)
    assert not leases.claim(archive)
    set_clock_back(archive)
    assert leases.claim(archive)


@pytest.mark.parametrize("state", ["new", "held", "pausing"])
def test_an_errand_is_due(archive, state):
    add_errand(archive)
    if state != "new":
        held = outbox.claim(archive.database, (), LEASE)
        assert not outbox.claim(archive.database, (), LEASE)
    if state == "pausing":
        outbox.postpone(archive.database, held, "The peer is down")
    set_clock_back(archive)
    assert outbox.claim(archive.database, (), LEASE)


def test_an_errand_keeps_its_longest_pause(embedded):
    add_errand(embedded)
    with embedded.database.write() as connection:
        connection.execute(schema.errands.update().values(attempts=20))
    outbox.postpone(embedded.database, outbox.claim(embedded.database, (), LEASE), "Down")
    assert not outbox.claim(embedded.database, (), LEASE)


def test_a_dead_worker_leaves_the_roster(archive):
    with archive.database.write() as connection:
        heartbeats.beat(connection, heartbeats.WorkerState("host:1", "cpu", None, None))
        assert heartbeats.alive(connection)
    set_clock_back(archive)
    with archive.database.read() as connection:
        assert not heartbeats.alive(connection)


def test_a_deletion_that_was_cut_short_is_cleared_away(archive):
    left = archive.files.path("0" * 64)
    left.parent.mkdir()
    left.touch()
    with archive.database.write() as connection:
        purge.schedule(connection, [left.stem])
    purge.catch_up(archive)
    assert left.exists()
    set_clock_back(archive)
    purge.catch_up(archive)
    assert not left.exists()
