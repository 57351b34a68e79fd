"""Killed processes, a lost Redis and a missing model lose and repeat nothing."""

import psutil
import pytest
import sqlalchemy as sa

from harness import dcmtk
from harness.deployment import Deployment
from harness.objects import image, rendered
from harness.processes import is_listening, wait_until
from haustra.db.schema import changes, features, jobs
from haustra.features.image_files import encode_png


def scalars(deployment, statement):
    with deployment.archive.database.read() as connection:
        return connection.scalars(statement).all()


def worker_process(deployment):
    def pid():
        names = scalars(deployment, sa.text("SELECT name FROM workers ORDER BY seen_at DESC"))
        return names and int(names[0].rpartition(":")[2])

    return psutil.Process(wait_until(pid, "a worker is up"))


def test_a_worker_killed_in_mid_batch_loses_and_repeats_nothing(deployment):
    deployment.settings["lease_seconds"] = 2
    deployment.start()
    worker = worker_process(deployment)
    deployment.store(*(sent := [image(number % 4, number=number) for number in range(16)]))

    def caught_in_a_batch():
        worker.suspend()
        if scalars(deployment, sa.select(jobs.c.id).where(jobs.c.lease.is_not(None))):
            return True
        worker.resume()
        return False

    wait_until(caught_in_a_batch, "the worker holds a batch")
    worker.kill()
    counts = deployment.settle()
    assert (counts["frames"], counts["failed"]) == (16, 0)
    assert sorted(scalars(deployment, sa.select(features.c.instance_id))) == [*range(1, 17)]
    assert len(scalars(deployment, sa.select(changes.c.position))) == 16
    assert len(deployment.similar(sent[0], scope="all", group="frame", k=100)) == 15
    assert deployment.stop() == [0] * (1 + deployment.cluster)
    # The killed worker's row lapses by itself, some seconds later.
    listed = scalars(deployment, sa.text("SELECT name FROM workers"))
    assert [name for name in listed if not name.endswith(f":{worker.pid}")] == []


@pytest.mark.slow
def test_the_servers_parts_come_back_and_end_with_it(tmp_path):
    with Deployment(tmp_path).start(worker=False) as deployment:
        ports = deployment.dicom_port, deployment.http_port
        for victim in [deployment.listening_on(port)[0] for port in ports]:
            victim.kill()
        wait_until(lambda: deployment.log.count("starting it again") == 2, "both are missed")
        wait_until(lambda: all(map(is_listening, ports)), "both are back")
        deployment.store(image())
        assert deployment.status()["pending"] == 1
        assert "Cannot listen on" in deployment.run("serve", check=False).stderr

        deployment.server.kill()
        wait_until(lambda: not any(map(is_listening, ports)), "the ports are free", 20)


def test_frames_wait_for_a_model_that_cannot_be_loaded(deployment):
    deployment.settings["depth_model"] = str(deployment.folder / "absent.safetensors")
    deployment.start(worker=False).spawn("worker")
    deployment.store(dataset := image())
    errors = sa.text("SELECT error FROM workers WHERE error IS NOT NULL")
    assert "absent.safetensors" in wait_until(lambda: scalars(deployment, errors), "it fails")[0]
    assert "Frames wait for the depth model" in deployment.log
    assert (deployment.status()["pending"], deployment.status()["failed"]) == (1, 0)
    assert (
        deployment.get(f"/instances/{dataset.SOPInstanceUID}/frames/1/depth.png").status_code == 409
    )
    assert deployment.post("/search", files={"image": encode_png(rendered(0))}).status_code == 503

    del deployment.settings["depth_model"]
    deployment.spawn("worker")
    assert deployment.settle()["frames"] == 1


@pytest.fixture
def cluster(postgresql, redis_server, tmp_path):
    urls = {"database_url": postgresql.new_database(), "redis_url": redis_server.url}
    with Deployment(tmp_path, log_level="DEBUG", **urls) as deployment:
        yield deployment.start()


def test_a_cluster_outlives_its_redis_and_its_database(cluster, redis_server, postgresql):
    def wakes_heard():
        return redis_server.client.info("commandstats").get("cmdstat_publish", {}).get("calls", 0)

    wait_until(redis_server.client.pubsub_numpat, "Celery listens")
    before = wakes_heard()
    cluster.store(*(sent := [image(site, number=site) for site in range(3)]))
    cluster.settle()
    assert wakes_heard() > before
    wait_until(lambda: "Woken" in cluster.log, "Celery has run the task", 20)

    answer = cluster.similar(sent[0], mode="duplicate", group="frame")
    assert redis_server.client.keys(f"haustra:{cluster.archive.identity.uuid}:keypoints:*")
    assert cluster.similar(sent[0], mode="duplicate", group="frame") == answer
    redis_server.client.flushall()
    assert cluster.similar(sent[0], mode="duplicate", group="frame") == answer

    redis_server.stop()
    try:
        assert cluster.similar(sent[0], mode="duplicate", group="frame") == answer
        cluster.store(image(number=10))
        assert cluster.settle()["frames"] == 4
    finally:
        redis_server.start()

    postgresql.stop()
    try:
        assert cluster.get("/status").status_code == 503
        assert "Transient" in dcmtk.run("echoscu", "127.0.0.1", cluster.dicom_port).stdout
    finally:
        postgresql.start()
    cluster.store(image(number=11))
    assert cluster.settle()["frames"] == 5
