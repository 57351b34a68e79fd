"""The doctor, the status page and the metrics."""

import errno
import shutil
from collections import namedtuple
from contextlib import closing

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from harness.in_process import indexed, put
from harness.objects import image
from harness.orthanc import Orthanc
from harness.processes import free_port
from harness.web import app_with, bearer
from haustra.accounts import Role
from haustra.db.schema import jobs, versions
from haustra.index.table import Table
from haustra.jobs import heartbeats
from haustra.jobs.job_queue import Priority
from haustra.pacs.peers import Peer, save_peer
from haustra_server.cli import main

GB = 10**9


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    """Sets the free space, in GB, that every disk of 500 GB reports."""
    usage = namedtuple("usage", "total used free")

    def leave(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(500 * GB, 0, free * GB))

    leave(200)
    return leave


def doctor(archive=None, **settings):
    """Its exit status, and its faults by topic."""
    if archive:
        ours = {name: getattr(archive.settings, name) for name in ("data", "index_dir")}
        urls = (n for n in ("database_url", "redis_url") if archive.settings.cluster)
        settings = (
            ours | {n: getattr(archive.settings, n).get_secret_value() for n in urls} | settings
        )
    settings = {"dicom_port": free_port(), "http_port": free_port()} | settings
    variables = {f"HAUSTRA_{name.upper()}": str(value) for name, value in settings.items()}
    done = CliRunner().invoke(main, ["doctor"], env=variables, catch_exceptions=False)
    faults = [line[7:].partition("  ") for line in done.stdout.splitlines() if line[:5] == "FAULT"]
    return done.exit_code, {topic: text.strip() for topic, _, text in faults}


def change(archive, statement):
    with archive.database.write() as connection:
        connection.execute(statement)


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(
        heartbeats, "alive", lambda _: [heartbeats.WorkerState("w:1", "cpu", None, None)]
    )


@pytest.mark.slow
def test_the_doctor_finds_each_fault_and_no_other(archive, worker, disk, tmp_path):
    indexed(archive, image())
    with closing(Orthanc(tmp_path / "orthanc")) as pacs:
        save_peer(archive.database, Peer(pacs.ae_title, "127.0.0.1", pacs.dicom_port, frozenset()))
        assert doctor(archive) == (0, {})

        put(archive, image(1))
        change(archive, jobs.update().values(queued_at=jobs.c.queued_at - 3600))
        change(archive, versions.update().values(fingerprint="other weights"))
        save_peer(archive.database, Peer("GONE", "127.0.0.1", free_port(), frozenset()))
        disk(2)
        status, faults = doctor(archive, dicom_prot=104, dicom_port=pacs.dicom_port)
    advice = {
        "Settings": "Did you mean HAUSTRA_DICOM_PORT?",
        "Server": "HAUSTRA_DICOM_PORT",
        "Disk": "2.0 of 500.0 GB free",
        "Model": "haustra reindex",
        "Workers": "add a worker",
        "Peers": "GONE at 127.0.0.1",
    }
    assert (status, set(faults)) == (1, set(advice))
    assert all(words in faults[topic] for topic, words in advice.items()), faults


def test_the_doctor_makes_no_archive_in_a_mistyped_folder(tmp_path):
    status, faults = doctor(data=tmp_path / "mistyped")
    assert (status, list(faults)) == (1, ["Data folder"])
    assert not (tmp_path / "mistyped").exists()


def test_the_doctor_names_the_services_that_are_down_and_not_their_passwords(tmp_path):
    place = f"user:a-secret@127.0.0.1:{free_port()}"
    urls = {"database_url": f"postgresql://{place}/x", "redis_url": f"redis://{place}/0"}
    status, faults = doctor(data=tmp_path, **urls)
    assert (status, list(faults)) == (1, ["Broker", "Database"])
    assert "Start PostgreSQL" in faults["Database"]
    assert "a-secret" not in str(faults)


def test_the_doctor_knows_a_database_that_is_not_durable(postgresql, redis_server, tmp_path):
    url = f"{postgresql.new_database()}?options=-csynchronous_commit%3Doff"
    _, faults = doctor(data=tmp_path, database_url=url, redis_url=redis_server.url)
    assert "Set synchronous_commit = on" in faults["Database"]
    assert "No worker is running" in faults["Workers"]


@pytest.mark.slow
def test_the_status_page_and_the_metrics_give_the_oldest_job(archive, worker, disk):
    client, admin = app_with(archive).test_client(), bearer(archive)
    indexed(archive, image())
    assert "All is working" in client.get("/status", headers=admin).text

    put(archive, image(1))
    put(archive, image(2), Priority.BACKFILL)
    hours = sa.case((jobs.c.priority == Priority.LIVE.value, 2), else_=5)
    change(archive, jobs.update().values(queued_at=jobs.c.queued_at - 3600 * hours))
    disk(3)
    page = client.get("/status", headers=admin).text
    assert "All is working" not in page
    assert all(words in page for words in ("5 h", "2 h", "3.0 GB", "w:1")), page

    scraped = client.get("/metrics", headers=bearer(archive, Role.MONITOR)).text
    found = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scraped)
        for sample in family.samples
    }
    ages = [found["haustra_oldest_job_seconds", queue] for queue in ("query", "live", "backfill")]
    assert [round(age / 3600) for age in ages] == [0, 2, 5]
    assert found["haustra_disk_free_bytes", "data"] == 3 * GB
    counts = "frames", "pending", "workers", "objects_received_total"
    assert [found[f"haustra_{name}",] for name in counts] == [1, 2, 1, 3]
    assert found["haustra_http_request_seconds_count", "200", "status.show"] >= 2


@pytest.mark.slow
def test_a_full_disk_is_no_internal_error(archive, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    [frame] = indexed(archive, image())
    monkeypatch.setattr(Table, "commit", fail)
    path = f"/api/v1/instances/{frame.uid}/frames/1/similar"
    answer = app_with(archive).test_client().get(path, headers=bearer(archive))
    assert answer.status_code == 503
    assert "No space left" in answer.json["detail"]
