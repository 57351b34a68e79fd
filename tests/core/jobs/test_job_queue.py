"""Jobs are worked in order of urgency, and each frame commits exactly once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom.encaps import encapsulate

from harness.in_process import drain, put, status, work
from harness.objects import image, multi_frame, rendered
from harness.processes import wait_until
from haustra.catalog import clips, lookup
from haustra.db.schema import jobs
from haustra.errors import UnavailableError
from haustra.features.image_files import encode_jpeg
from haustra.jobs import completion, feature_versions, job_queue
from haustra.jobs.job_queue import MAX_ATTEMPTS, Priority
from haustra_workers.depth import Estimates
from haustra_workers.indexing import models
from haustra_workers.worker import Worker

EXPIRED = -1


def claim(archive, frames=8, lease_seconds=600):
    return job_queue.claim(archive.database, [1], frames, lease_seconds)


def instances_in(batch):
    return [job.instance_id for job in batch.jobs]


def test_live_frames_go_before_backfill(archive):
    for number, priority in enumerate([Priority.BACKFILL, Priority.LIVE, Priority.LIVE]):
        put(archive, image(number=number), priority)
    assert [instances_in(claim(archive)) for _ in range(2)] == [[2, 3], [1]]
    assert claim(archive) is None


def test_workers_never_share_a_job(archive):
    for number in range(24):
        put(archive, image(number=number))

    def take_all(_):
        return [
            id_ for batch in iter(lambda: claim(archive, 2), None) for id_ in instances_in(batch)
        ]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(id_ for ids in pool.map(take_all, range(4)) for id_ in ids) == [*range(1, 25)]


@pytest.mark.slow
def test_a_worker_that_outlives_its_lease_commits_nothing(archive):
    put(archive, image())
    late = claim(archive, lease_seconds=EXPIRED)
    successor = claim(archive)
    work(archive, late)
    assert (status(archive).frames, status(archive).pending) == (0, 1)
    work(archive, successor)
    work(archive, successor)
    assert (status(archive).frames, status(archive).pending) == (1, 0)


def test_a_renewal_does_not_wait_for_a_job_that_is_being_settled(archive):
    if not archive.settings.cluster:
        pytest.skip("SQLite has one writer at a time")
    for number in range(2):
        put(archive, image(number=number))
    batch = claim(archive, lease_seconds=EXPIRED)
    with archive.database.write() as settling:
        settling.execute(jobs.select().filter_by(id=batch.jobs[1].id).with_for_update())
        with archive.database.write() as beating:
            beating.exec_driver_sql("SET LOCAL lock_timeout = '1s'")
            job_queue.renew(beating, batch, 600)
    assert instances_in(claim(archive)) == [batch.jobs[1].instance_id]


def test_a_renewed_lease_is_kept(archive):
    put(archive, image())
    batch = claim(archive, lease_seconds=EXPIRED)
    with archive.database.write() as connection:
        job_queue.renew(connection, batch, 600)
    assert claim(archive) is None


@pytest.mark.slow
def test_a_frame_that_kills_its_workers_fails_alone(archive):
    for number in range(3):
        put(archive, image(number=number))
    taken = [instances_in(claim(archive, lease_seconds=EXPIRED)) for _ in range(MAX_ATTEMPTS)]
    assert taken == [[1, 2, 3]] + [[1]] * (MAX_ATTEMPTS - 1)
    drain(archive)
    assert (status(archive).frames, status(archive).failed, status(archive).pending) == (2, 1, 0)
    with archive.database.write() as connection:
        [failed] = lookup.list_instances(connection, state=lookup.Indexing.FAILED, limit=9)
        assert job_queue.retry_failed(connection) == 1
    assert "worker died" in failed.error
    drain(archive)
    assert status(archive).frames == 3


@pytest.mark.slow
def test_an_outage_is_not_held_against_a_frame(archive):
    put(archive, image())
    for _ in range(MAX_ATTEMPTS + 1):
        batch = claim(archive)
        with archive.database.write() as connection:
            job_queue.release(connection, batch)
    drain(archive)
    assert status(archive).frames == 1


@pytest.mark.slow
def test_a_long_object_takes_turns_with_stills(archive):
    put(archive, multi_frame([rendered(0)] * 5, "clip"))
    put(archive, image())
    turns = []
    while batch := claim(archive, 2):
        turns.append([(job.instance_id, list(job.frames)) for job in batch.jobs])
        work(archive, batch)
    assert turns == [[(1, [1, 2])], [(2, [1]), (1, [3])], [(1, [4, 5])]]
    assert status(archive).frames == 6


@pytest.mark.slow
def test_only_the_damaged_frame_of_a_clip_is_lost(archive):
    clip, good = image(NumberOfFrames=4), encode_jpeg(rendered(0))
    clip.PixelData = encapsulate([good, good[:200], good, good])
    put(archive, clip)
    for _ in range(2):
        drain(archive)
        assert (status(archive).frames, status(archive).failed) == (3, 1)
        with archive.database.write() as connection:
            failed = lookup.find_instance(connection, clip.SOPInstanceUID)
            job_queue.retry_failed(connection)
        assert failed.error.startswith("Frame 2 is damaged")


def test_a_retry_after_an_object_was_given_up_returns_to_its_first_bad_frame(archive):
    put(archive, multi_frame([rendered(0)] * 2))
    batch = claim(archive)
    with archive.database.write() as connection:
        completion.settle(connection, batch, batch.jobs[0], 0, "The disk was away")
    while claim(archive, lease_seconds=EXPIRED):
        pass
    with archive.database.write() as connection:
        assert job_queue.retry_failed(connection) == 1
    assert list(claim(archive).jobs[0].frames) == [1, 2]


@pytest.mark.slow
def test_an_object_that_claims_endless_frames_is_given_up(archive):
    put(archive, image(NumberOfFrames=2_000_000_000))
    drain(archive)
    assert (status(archive).frames, status(archive).failed) == (1, 1)
    put(archive, image(NumberOfFrames=2_000_000_000))
    drain(archive)
    assert (status(archive).frames, status(archive).pending) == (1, 0)


@pytest.mark.slow
def test_a_resend_cures_a_frame_whose_file_was_lost(archive):
    put(archive, image())
    next(archive.settings.data.glob("objects/*/*")).unlink()
    drain(archive)
    assert status(archive).failed == 1
    put(archive, image())
    drain(archive)
    assert (status(archive).frames, status(archive).failed) == (1, 0)


@pytest.mark.slow
def test_a_worker_without_the_data_folder_fails_no_frame(archive):
    archive.require_folder()
    put(archive, image())
    next(archive.settings.data.glob("archive-*")).unlink()
    with pytest.raises(UnavailableError, match="mounted"):
        drain(archive)
    assert status(archive).failed == 0


@pytest.mark.slow
def test_frames_wait_while_the_network_is_broken(archive, monkeypatch):
    class LosesItsDevice:
        size, fingerprint, device, runs = 32, "f", "cuda", 0

        def estimate(self, views):
            self.runs += 1
            if self.runs > 1:
                raise RuntimeError("the device is lost")
            return Estimates(views[..., 0].astype("float32"), None)

    network = LosesItsDevice()
    monkeypatch.setattr(models, "load_estimator", lambda *_: network)
    put(archive, image())
    worker = Worker(archive, 0.01)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(worker.run)
        try:
            wait_until(lambda: network.runs > 2 and not status(archive).workers, "it gives up", 60)
        finally:
            worker.stop()
    assert (status(archive).pending, status(archive).failed) == (1, 0)
    assert claim(archive).jobs


@pytest.mark.slow
def test_neither_outages_nor_new_workers_deaths_add_up_against_one_job(archive, monkeypatch):
    def away(*_):
        raise UnavailableError("The database is not available")

    def attempts():
        with archive.database.read() as connection:
            return [row.attempts for row in connection.execute(jobs.select().order_by(jobs.c.id))]

    def die(*_):
        raise SystemExit

    for number in range(2):
        put(archive, image(number=number))
    claim(archive, frames=1, lease_seconds=EXPIRED)
    worker = Worker(archive, 0)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr("haustra_workers.worker.work_batch", away)
        patch.setattr(job_queue, "release", away)
        worker._step(None)
    assert attempts() == [1, 1]
    monkeypatch.setattr("haustra_workers.worker.work_batch", die)
    with pytest.raises(SystemExit):
        worker._step(None)
    assert attempts() == [1, 1]


def test_a_frame_that_is_marked_during_a_reindex_is_queued_for_both_versions(archive):
    put(archive, image(NumberOfFrames=100))
    feature_versions.start(archive.database, "another", "weights")
    with archive.database.write() as connection:
        connection.execute(jobs.delete())
        clips.add_key_frames(connection, 1, [1], 100)
        job_queue.queue_frame(connection, 1, 7)
        assert sorted(row.version_id for row in connection.execute(jobs.select())) == [1, 2]
