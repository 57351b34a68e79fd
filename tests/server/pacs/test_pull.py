"""`haustra pull` from an Orthanc that gives three answers to a query."""

import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
import trustme
from pydicom import dcmread

from harness import dcmtk
from harness import pacs as harness
from harness.deployment import Deployment
from harness.in_process import put
from harness.listening import register
from harness.objects import multi_frame, rendered, saved
from harness.pacs import GREY, all_errands, command, exam, stored, uids
from harness.processes import free_port, is_listening, wait_until
from harness.records import rejection_note
from harness.web import TESTER, events
from haustra.db import schema
from haustra.jobs.job_queue import Priority
from haustra.lifecycle import deletion
from haustra_dicom.objects.undo_rejection import undo_note
from haustra_server.dimse.listener import Listener
from haustra_server.pacs import pulling

pytestmark = pytest.mark.slow

CT = {"Modality": "CT", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.2", "SeriesInstanceUID": "1.2.3"}
MARCH = [
    exam("first", "20240301", 2, StudyTime="000000"),
    *(exam(f"busy {hour}", "20240312", StudyTime=f"{hour:02}15") for hour in range(8, 13)),
    exam("long", "20240315", 5),
    exam("capture", "20240320", Modality="OT"),
    [multi_frame([GREY] * 2, "clip", PatientID="clip", StudyDate="20240325")],
    exam("last", "20240331", StudyTime="235959"),
]
UNWANTED = [
    exam("before", "20240229"),
    exam("after", "20240401"),
    exam("undated", None),
    exam("radiology", "20240310", **CT) + exam("radiology", "20240310", 2, Modality="OT")[1:],
]
PAIR = [exam(f"pair {day}", f"2023010{day}", 3, picture=rendered(0)) for day in (1, 2)]


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with harness.started(tmp_path_factory, LimitFindResults=3, LimitFindInstances=3) as orthanc:
        for datasets in *MARCH, *UNWANTED, *PAIR:
            orthanc.hold(*datasets)
        yield orthanc


@pytest.fixture
def unit(pacs, tmp_path):
    yield from pacs.supplying(tmp_path)


def pull(archive, period, *options):
    return command(archive, "pull", "ORTHANC", "--from", period, "--to", period, *options)


def counts(said, row):
    """The exams and objects in a row of the summary."""
    [line] = [line for line in said.stdout.splitlines() if line.startswith(row)]
    return [*map(int, line.removeprefix(row).split()[:2])]


def test_a_pull_says_that_it_leaves_exams_without_a_date(unit):
    assert "Exams without a date are in no range" in pull(unit, "2022", "--dry-run").stdout


@pytest.mark.parametrize("by", ["get", "move"])
def test_a_range_comes_whole_unchanged_and_as_backfill(unit, by):
    with Listener(unit):
        said = pull(unit, "2024-03", "--by", by)
    assert (said.exit_code, counts(said, "Fetched")) == (0, [10, 15]), said.output
    assert "Exam 1 of 11" in said.stderr
    assert stored(unit) == uids(*MARCH)
    sent = {dataset.SOPInstanceUID: dataset for datasets in MARCH for dataset in datasets}
    for sha256 in stored(unit, schema.instances.c.sha256):
        kept = dcmread(unit.files.path(sha256))
        assert kept.PixelData.rstrip(b"\0") == sent[kept.SOPInstanceUID].PixelData.rstrip(b"\0")
    assert {*stored(unit, schema.jobs.c.priority)} == {Priority.BACKFILL}
    assert {*stored(unit, schema.patients.c.issuer)} == {"NORTH"}
    assert all_errands(unit) == []
    assert [event.action for event in events(unit)].count("pull") == len(MARCH)


def test_only_what_is_lacking_is_fetched(unit):
    put(unit, PAIR[0][1], issuer="NORTH")
    counted = pull(unit, "2023", "--dry-run")
    assert (counts(counted, "To fetch"), len(stored(unit))) == ([2, 5], 1)
    assert counts(pull(unit, "2023"), "Fetched") == [2, 5]
    again = pull(unit, "2023")
    assert (counts(again, "Fetched"), counts(again, "Already here")) == ([0, 0], [2, 6])
    assert stored(unit) == uids(*PAIR)


def test_other_modalities_come_when_named(unit):
    assert counts(pull(unit, "10 March 2024", "--modality", "ct"), "Fetched") == [1, 1]
    assert counts(pull(unit, "20240310", "--modality", "any"), "Fetched") == [1, 1]


def test_an_exam_that_was_deleted_here_stays_away(unit):
    pull(unit, "2023-01-01")
    deletion.delete_study(unit, TESTER, 1)
    assert ("Deleted here" in pull(unit, "2023-01-01").stdout, stored(unit)) == (True, [])
    assert counts(pull(unit, "2023-01-01", "--deleted"), "Fetched") == [1, 3]


@pytest.mark.parametrize("count", [2, 5])  # Orthanc lists only three.
def test_a_rejection_note_comes_with_its_exam(unit, pacs, count):
    rejected, *good = exam(f"noted {count}", day := f"2022010{count}", count)
    pacs.hold(rejected, *good, rejection_note(rejected, StudyDate=day))
    for _ in range(2):
        said = pull(unit, day)
        assert (said.exit_code, stored(unit)) == (0, uids(good)), said.output


def test_an_image_is_fetched_once_its_rejection_is_undone(unit):
    put(unit, rejection_note(PAIR[0][0]), issuer="NORTH")
    assert counts(pull(unit, "2023-01-01"), "Fetched") == [1, 2]
    undo_note(unit, TESTER, 1)
    assert counts(pull(unit, "2023-01-01"), "Fetched") == [1, 1]


def test_the_rate_is_kept(unit, monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr(pulling, "time", clock)
    assert pull(unit, "2023", "--rate", 0.002).exit_code == 0
    assert sum(pauses) == pytest.approx(sum(stored(unit, schema.instances.c.size)) / 2000)


def test_a_killed_pull_goes_on_where_it_stopped(unit, tmp_path):
    with Deployment(tmp_path) as same:
        process = same.spawn("pull", "ORTHANC", "--from", 2023, "--to", 2023, "--rate", 0.001)
        wait_until(lambda: process.poll() is not None or stored(unit), "an object has come")
        process.kill()
    kept = len(stored(unit))
    assert kept and counts(pull(unit, "2023"), "Fetched")[1] == 6 - kept
    assert stored(unit) == uids(*PAIR)


def test_each_failure_is_named_with_its_cause(unit, pacs, monkeypatch):
    unheard = pull(unit, "2023-01-01", "--by", "move")
    assert (unheard.exit_code, counts(unheard, "Missing")) == (1, [1, 3])
    assert f"{PAIR[0][0].StudyInstanceUID}: 3 missing" in unheard.stderr
    assert "Is `haustra serve` running" in unheard.stderr

    monkeypatch.setenv("HAUSTRA_MAX_OBJECT_BYTES", "500")
    assert "larger than the limit" in pull(unit, "2023-01-01").stderr
    assert (
        "No peer has the AE title NOBODY" in command(unit, "pull", "NOBODY", "--from", 2023).stderr
    )
    register(unit, pacs.ae_title, port := free_port())
    assert f"127.0.0.1:{port} cannot be reached" in pull(unit, "2023").stderr


@pytest.mark.parametrize("place", [0, 2])
def test_an_object_that_cannot_come_keeps_no_other_away(unit, pacs, place):
    datasets = exam(f"private {place}", day := f"2021010{place + 1}", 3)
    datasets[place].SOPClassUID = "1.2.3.4"
    pacs.hold(*datasets)
    said = pull(unit, day)
    assert (said.exit_code, counts(said, "Missing")) == (1, [1, 1])
    assert stored(unit) == uids(datasets[:place], datasets[place + 1 :])


def test_what_a_peer_cannot_send_by_get_comes_by_move(unit, tmp_path):
    """DCMTK's archive has one syntax for each class in a C-GET, and one in a C-MOVE."""
    datasets = [*PAIR[0], multi_frame([GREY], "plain", PatientID="plain", StudyDate="20230105")]
    assert dcmtk.run("dcmqridx", tmp_path, *saved(tmp_path / "files", *datasets)).returncode == 0
    (configuration := tmp_path / "dcmqrscp.cfg").write_text(
        f"HostTable BEGIN\nh = (HAUSTRA, 127.0.0.1, {unit.settings.dicom_port})\nHostTable END\n"
        f"AETable BEGIN\nDCMTK {tmp_path} R (9, 9mb) ANY\nAETable END\n"
    )
    program = [dcmtk.PROGRAMS / "dcmqrscp", "-q", "-xy", "-c", configuration]
    with (
        Listener(unit),
        subprocess.Popen([*program, str(port := free_port())], env={"TCP_NODELAY": "1"}) as process,
    ):
        try:
            wait_until(lambda: is_listening(port), "dcmqrscp is ready")
            register(unit, "DCMTK", port)
            said = command(unit, "pull", "DCMTK", "--from", 2023, "--to", 2023)
        finally:
            process.kill()
    assert (said.exit_code, stored(unit)) == (0, uids(datasets)), said.output


def test_a_cap_that_no_query_gets_round_is_reported(unit, pacs):
    for name in "abcd":
        pacs.hold(*exam(name, "20200606"))
    said = pull(unit, "2020-06-06", "--modality", "ES")
    assert (said.exit_code, "may have more exams on 2020-06-06" in said.stderr) == (1, True)
    assert len(stored(unit)) == 3


def test_a_pacs_with_tls_that_serves_only_those_whom_it_knows(unit, tmp_path, monkeypatch):
    """The configuration of docs/administrator/connecting.md."""
    authority, files = trustme.CA(), {}
    issued = authority.issue_cert("127.0.0.1")
    pems = authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem
    for name, pem in zip(["ca", "certificate", "key"], pems, strict=True):
        pem.write_to_path(path := files.setdefault(f"dicom_tls_{name}", str(tmp_path / name)))
        monkeypatch.setenv(f"HAUSTRA_DICOM_TLS_{name.upper()}", path)
    entries = "DicomTlsTrustedCertificates", "DicomTlsCertificate", "DicomTlsPrivateKey"
    secured = dict(zip(entries, files.values(), strict=True)) | {"DicomTlsEnabled": True}
    closed = {f"DicomAlwaysAllow{what}": False for what in ("Find", "Get", "Move")}
    with (
        closing(harness.Pacs(tmp_path / "strict", **secured, **closed)) as strict,
        Listener(harness.with_settings(unit, **files, dicom_tls_verify_clients=True)),
    ):
        strict.hold(*PAIR[0], *PAIR[1])
        register(unit, strict.ae_title, strict.dicom_port, tls=True)
        assert "Does it know HAUSTRA" in pull(unit, "2023").stderr
        node = {"AET": "HAUSTRA", "Host": "127.0.0.1", "Port": unit.settings.dicom_port}
        strict.ask("PUT", "/modalities/haustra", json=node | {"UseDicomTls": True})
        for day, by in ("2023-01-01", "get"), ("2023-01-02", "move"):
            assert counts(said := pull(unit, day, "--by", by), "Fetched") == [1, 3], said.output
