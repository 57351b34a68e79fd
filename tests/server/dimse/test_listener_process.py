"""What only the listener's own process shows: its log, its files and its end."""

import resource

import psutil
import pytest

from harness import dcmtk, pdus
from harness.deployment import Deployment
from harness.listening import register
from harness.objects import encoded, image
from harness.pdus import Connection
from harness.processes import is_listening, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("listener"), log_level="DEBUG") as deployment:
        register(deployment.start(worker=False).archive, "PACS")
        yield deployment


@pytest.fixture
def process(node):
    [listener] = node.listening_on(node.dicom_port)
    return listener


def store(node, dataset):
    with Connection(node.dicom_port, pdus.STORE) as tower:
        return tower.ask(pdus.store(dataset.SOPInstanceUID, encoded(dataset))).Status


def test_only_loopback_is_listened_on(node):
    children = psutil.Process(node.server.pid).children(recursive=True)
    listening = {c.laddr for p in children for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", node.dicom_port), ("127.0.0.1", node.http_port)}


def test_files_are_private_and_the_log_names_no_patient(node):
    named = {"PatientName": "Quixley^Zed", "PatientID": "ID-4711"}
    assert store(node, image(exam="private", **named)) == 0
    assert store(node, image(exam="private", StudyInstanceUID="Quixley/", **named)) == 0xA900
    assert len(dcmtk.find(node.dicom_port, "STUDY", "PatientName=Quixley*")[0]) == 1
    assert not dcmtk.find(node.dicom_port, "STUDY", "StudyDate=Quixley", "PatientID=ID-4711")[0]
    assert "was refused" in node.log and "Quixley" not in node.log and "ID-4711" not in node.log
    assert {path.stat().st_mode & 0o077 for path in (node.folder / "data").rglob("*")} == {0}


def test_a_write_that_fails_is_out_of_resources(node, process):
    process.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    try:
        assert store(node, image(exam="full")) == 0xA700
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert not list((node.folder / "data" / "incoming").iterdir())
    assert store(node, image(exam="full")) == 0


def test_a_store_in_flight_outlasts_the_signals_to_stop(node, process):
    dataset = image(exam="stopping")
    message = pdus.store(dataset.SOPInstanceUID, encoded(dataset))
    with Connection(node.dicom_port, pdus.STORE) as tower:
        tower.send(message[:-100])
        wait_until(lambda: list((node.folder / "data" / "incoming").iterdir()), "it has begun")
        node.server.terminate()
        wait_until(lambda: not is_listening(node.dicom_port), "the listener is stopping")
        process.terminate()
        assert tower.ask(message[-100:]).Status == 0
    assert node.stop() == [0]
