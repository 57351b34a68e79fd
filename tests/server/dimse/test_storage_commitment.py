"""Storage Commitment, with Orthanc as a tower that listens and pynetdicom as one that does not."""

import queue

import pytest
import requests
from pydicom import Dataset, uid
from pynetdicom import AE, evt

from harness import pacs as harness
from harness.in_process import put
from harness.lesions import read
from harness.listening import register
from harness.pacs import exam, run_errands
from harness.processes import free_port, wait_until
from harness.web import events
from haustra.catalog import lookup
from haustra.pacs.peers import Right
from haustra.pacs.storage_commitment import Failure, Reference, check
from haustra_server.dimse.contexts import STORAGE_COMMITMENT
from haustra_server.dimse.listener import Listener
from haustra_server.pacs.runner import Runner

pytestmark = pytest.mark.slow

STILL = uid.VLEndoscopicImageStorage
WELL_KNOWN = "1.2.840.10008.1.20.1.1"


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    with harness.started(tmp_path_factory) as orthanc:
        yield orthanc


@pytest.fixture
def unit(urls, tower, tmp_path):
    with (
        harness.new_archive(tmp_path, storage_commitment=True, **urls()) as archive,
        Listener(archive),
    ):
        tower.meet(archive)
        register(archive, tower.ae_title, tower.dicom_port, allow=[Right.STORE])
        yield archive


def send(tower, *datasets):
    ids = [tower.put(harness.encoded(dataset))["ID"] for dataset in datasets]
    tower.ask("POST", "/modalities/HAUSTRA/store", json=ids)


def ask(tower, *references):
    """The address of Orthanc's record of the request."""
    asked = {"DicomInstances": references}
    return tower.ask("POST", "/modalities/HAUSTRA/storage-commitment", json=asked).json()["Path"]


def report(tower, path):
    """By UID: None for an object that is committed, and otherwise the reason."""
    said = tower.ask("GET", path).json()
    items = said.get("Success", []) + said.get("Failures", [])
    return {item["SOPInstanceUID"]: item.get("FailureReason") for item in items}


def file_of(archive, dataset):
    return archive.files.path(read(archive, lookup.find_instance, dataset.SOPInstanceUID).sha256)


def test_only_what_reads_back_is_committed(unit, tower):
    good, damaged, lost, mislabelled, resent, contested, others, unsent = exam("a", "20240501", 8)
    for dataset in resent, others, exam("b", "", SOPInstanceUID=contested.SOPInstanceUID)[0]:
        put(unit, dataset)
    send(tower, good, damaged, lost, mislabelled, resent, resent, contested)
    data = bytearray(file_of(unit, damaged).read_bytes())
    data[-20] ^= 1
    file_of(unit, damaged).write_bytes(data)
    file_of(unit, lost).unlink()

    expected = {
        (STILL, good.SOPInstanceUID): None,
        (STILL, resent.SOPInstanceUID): None,
        (STILL, damaged.SOPInstanceUID): 0x0110,
        (STILL, lost.SOPInstanceUID): 0x0110,
        (STILL, contested.SOPInstanceUID): 0x0110,
        (STILL, others.SOPInstanceUID): 0x0112,
        (STILL, unsent.SOPInstanceUID): 0x0112,
        (uid.CTImageStorage, mislabelled.SOPInstanceUID): 0x0119,
        ("1.2.3", "1.2.4"): 0x0122,
    }
    path = ask(tower, *expected)
    with Runner(unit):
        wait_until(lambda: harness.all_errands(unit)[0].remark, "the report has been sent")
    assert report(tower, path) == {name: reason for (_, name), reason in expected.items()}
    [event] = [event for event in events(unit) if "Commitment" in event.detail]
    assert (event.actor, "2 committed" in event.detail) == ("ORTHANC", True)
    reference = Reference(STILL, others.SOPInstanceUID)
    assert check(unit, [reference], "PACS", may_query=True)[0].failure is None

    send(tower, damaged, lost)
    path = ask(tower, (STILL, damaged.SOPInstanceUID), (STILL, lost.SOPInstanceUID))
    run_errands(unit)
    assert tower.ask("GET", path).json()["Status"] == "Success"


def test_a_late_report_tells_how_things_stand_when_it_is_sent(unit, tower):
    kept, lost = exam("late", "20240501", 2)
    send(tower, kept, lost)
    register(unit, tower.ae_title, free_port())
    path = ask(tower, (STILL, kept.SOPInstanceUID), (STILL, lost.SOPInstanceUID))
    assert (run_errands(unit)[0].state, report(tower, path)) == ("waiting", {})
    file_of(unit, lost).unlink()
    tower.meet(unit)
    assert run_errands(unit)[0].state == "done"
    assert report(tower, path) == {kept.SOPInstanceUID: None, lost.SOPInstanceUID: 0x0110}


def test_it_is_off_by_default(tower, tmp_path):
    with harness.new_archive(tmp_path) as archive, Listener(archive):
        tower.meet(archive)
        address = f"{tower.url}/modalities/HAUSTRA/storage-commitment"
        assert not requests.post(address, json={"DicomInstances": [[STILL, "1.2"]]}, timeout=120).ok
        assert harness.all_errands(archive) == []


def information(transaction, *names):
    dataset = Dataset()
    dataset.TransactionUID, dataset.ReferencedSOPSequence = transaction, [Dataset() for _ in names]
    for item, name in zip(dataset.ReferencedSOPSequence, names, strict=True):
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = STILL, name
    return dataset


def test_a_tower_without_a_port_is_answered_on_its_association(tmp_path):
    reports, ae = queue.Queue(), AE("TEST")
    ae.add_requested_context(STORAGE_COMMITMENT)
    ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = 240

    def take(event):
        reports.put((event.event_type, event.event_information))
        return 0, None

    def act(asked, action=1, instance=WELL_KNOWN):
        return link.send_n_action(asked, action, STORAGE_COMMITMENT, instance)[0].Status

    with harness.new_archive(tmp_path, storage_commitment=True) as archive, Listener(archive):
        put(archive, kept := exam("kept", "20240501")[0])
        handlers = [(evt.EVT_N_EVENT_REPORT, take)]
        link = ae.associate("127.0.0.1", archive.settings.dicom_port, evt_handlers=handlers)
        try:
            asked = information("1.9", kept.SOPInstanceUID, "1.2")
            assert (act(asked, action=2), act(asked, instance="1.2")) == (0x0123, 0x0112)
            assert (act(information("1.9")), act(information("", "1.2"))) == (0x0115, 0x0115)
            assert act(asked) == 0
            event, said = reports.get(timeout=240)
        finally:
            link.abort()
    assert (event, said.TransactionUID) == (2, "1.9")
    assert said.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == kept.SOPInstanceUID
    assert [item.FailureReason for item in said.FailedSOPSequence] == [Failure.NO_SUCH_OBJECT]
