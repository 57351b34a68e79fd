"""Exports through the API: jobs, downloads, opt-outs, and what a researcher can reach."""

import gc
import hashlib
import shutil
import threading

import pytest
from click.testing import CliRunner

from harness.clinic import STRANGER_NOTES, lesions_of, mark, stored
from harness.export_unit import API, ZED, Unit
from harness.exporting import PROJECT, CornerCleaner, embedded_only, fill, patient_of, work_next
from harness.in_process import put
from harness.objects import image
from harness.web import TESTER, add_user, events, log_in, routes
from haustra.accounts import Role
from haustra.db.schema import exports
from haustra.export import download, leases, opt_outs, snapshot, sweep
from haustra.export.staging import DiskFullError, check_room
from haustra.file_store import reserve
from haustra.jobs import heartbeats
from haustra.lifecycle import corrections, deletion
from haustra.lifecycle.patient_details import Details
from haustra_server.cli import main
from haustra_workers import standalone_export
from haustra_workers.exporting import pace

pytestmark = pytest.mark.slow


@pytest.fixture
def unit(archive):
    return Unit(archive)


def interrupting(action):
    """A cleaner that calls `action` as it surveys its first frame."""
    once = threading.Lock()

    class Interrupting(CornerCleaner):
        def survey(self, source, rgb):
            if once.acquire(blocking=False):
                action()

    return Interrupting


def test_an_export_is_frozen_and_its_download_can_be_resumed(unit):
    http = unit.researcher
    address = http.post(f"{API}/exports").location
    fill(unit.archive, image(3, "zed", 3, **ZED))
    mark(unit.archive, unit.zed, histology="adenoma")
    assert "waits for a worker" in http.get(address).json["remark"]
    assert http.get(f"{address}/download").status_code == 409
    work_next(unit.archive)
    unit.release(address)
    export = http.get(address).json
    assert [export[name] for name in ("state", "progress", "project")] == ["done", 1, "~t"]
    assert [row["lesions"] for row in unit.manifest(address)] == [0, 0, 0]

    whole = http.get(f"{address}/download")
    assert hashlib.sha256(whole.data).hexdigest() == export["sha256"]
    resume = {"Range": "bytes=1000-", "If-Range": whole.headers["ETag"]}
    rest = http.get(f"{address}/download", headers=resume)
    assert rest.status_code == 206 and rest.data == whole.data[1000:]
    assert http.get(f"{address}/download", headers=resume | {"If-Range": '"x"'}).data == whole.data
    beyond = {"Range": f"bytes={export['size']}-"}
    assert http.get(f"{address}/download", headers=beyond).status_code == 416
    trail = [event.action for event in events(unit.archive, patient=ZED["PatientID"])]
    assert trail[:3] == ["export", "export", "download"]

    with unit.archive.database.write() as connection:
        connection.execute(exports.update().values(expires_at=1))
    assert http.get(f"{address}/download").status_code == 410
    sweep(unit.archive)
    assert unit.state(address) == "expired" and unit.is_cleared()


@embedded_only
def test_an_order_that_is_not_understood_exports_nothing(unit, monkeypatch):
    post = unit.researcher.post
    for wrong, cause in [
        ({"json": {"histology": "adenoma"}}, "histology"),
        ({"json": {"cohort": {"histolgy": "adenoma"}}}, "histolgy"),
        ({"json": {"project": "../x"}}, "project's name"),
        ({"data": {'{"project": "x"}': ""}}, "JSON"),
        ({"query_string": {"project": "x"}}, "JSON"),
        ({"data": "{"}, "JSON"),
    ]:
        answer = post(f"{API}/exports", **wrong)
        assert answer.status_code == 400 and cause in answer.json["detail"], wrong
    assert unit.researcher.get(f"{API}/exports").json["items"] == []
    monkeypatch.setattr(snapshot, "MAX_PROJECTS", 2)
    statuses = [post(f"{API}/exports", json={"project": name}).status_code for name in "aba"]
    assert statuses == [202, 400, 202]


@embedded_only
def test_a_cancelled_job_stops_and_leaves_nothing(unit):
    address = unit.start()
    work_next(unit.archive, interrupting(lambda: unit.researcher.post(f"{address}/cancel")))
    assert unit.state(address) == "cancelled" and unit.is_cleared()


@embedded_only
def test_another_worker_goes_on_where_one_stopped_and_gives_the_same_file(unit):
    stopping, cleaned = threading.Event(), []

    class Counting(CornerCleaner):
        def clean(self, source, rgb):
            cleaned.append(source)
            stopping.set()
            return super().clean(source, rgb)

    address = unit.start()
    work_next(unit.archive, Counting, stopping)
    assert unit.state(address) == "queued"
    killed = leases.claim(unit.archive)
    with unit.archive.database.write() as connection:
        connection.execute(exports.update().values(leased_until=0))
    work_next(unit.archive, Counting)
    assert len(cleaned) == 3 and not leases.renew(unit.archive, killed, 0, "")
    unit.release(address)
    resumed, whole = (unit.researcher.get(one).json for one in (address, unit.finished()))
    assert resumed["sha256"] == whole["sha256"] and whole["exported"] == 3


@embedded_only
def test_an_export_waits_while_a_live_frame_does(unit, monkeypatch):
    class Indexing(threading.Event):
        def wait(self, _):
            waits.append(fill(unit.archive))

    monkeypatch.setattr(pace, "_LONGEST_PAUSE", 600)
    waits, address = [], unit.start()
    put(unit.archive, image(3, "live"))
    work_next(unit.archive, stopping=Indexing())
    assert len(waits) == 1 and unit.state(address) == "in_review"


@embedded_only
def test_the_command_waits_for_a_worker_to_index_what_has_arrived_and_no_more(unit, monkeypatch):
    def work(left):
        told.append(left)
        fill(unit.archive)
        put(unit.archive, image(1, "later"))

    told, busy = [], heartbeats.WorkerState("busy", "cpu", None, None)
    monkeypatch.setattr(heartbeats, "alive", lambda _: [busy])
    put(unit.archive, image(3, "live"))
    standalone_export.index_waiting(unit.archive, work)
    export = unit.researcher.get(unit.start()).json
    assert (told, export["frames"], export["unindexed"]) == ([1], 4, 1)


def test_an_opt_out_reaches_finished_running_and_later_exports(unit, monkeypatch):
    fill(unit.archive, image(3, "zed", 0, PatientID="", StudyDate=ZED["StudyDate"]))
    done = unit.finished()
    monkeypatch.setattr(download, "CHUNK_BYTES", 1000)
    transfer = unit.researcher.get(f"{done}/download")
    running, told = unit.start(), []
    spelt = f"00{ZED['PatientID'].lower().replace('-', ' ')}"
    work_next(unit.archive, interrupting(lambda: told.append(unit.opt_out(spelt))))
    past = [done.rpartition("/")[2]]
    assert [told[0][n] for n in ("unmatched", "exports_withdrawn", "past_exports")] == [0, 2, past]
    for address in done, running:
        assert unit.state(address) == "withdrawn"
        assert unit.researcher.get(f"{address}/download").status_code == 410
    with pytest.raises(ConnectionAbortedError):
        transfer.get_data()
    assert unit.is_cleared() and len(unit.manifest(unit.finished())) == 1

    [listed] = unit.admin.get(f"{API}/opt-outs").json["items"]
    assert listed["exports"] == past and listed["in_archive"]
    assert unit.admin.delete(f"{API}/opt-outs/{listed['id']}").status_code == 204
    assert unit.count() == 4
    assert unit.opt_out("nobody-1")["unmatched"] == 1 and unit.count() == 3


def test_an_opt_out_outlives_a_new_id_and_a_deletion(unit):
    archive, done = unit.archive, unit.finished()
    patient = patient_of(archive, unit.zed)
    corrections.correct_patient(archive.database, TESTER, patient, Details(patient_id="NEW-1"))
    assert unit.state(done) == "withdrawn"
    unit.opt_out()
    assert unit.count() == 1
    deletion.delete_patient(archive, TESTER, patient)
    fill(archive, image(0, "again", PatientID="NEW-1"))
    assert unit.count() == 1
    held = unit.admin.get(f"{API}/opt-outs/exports", query_string={"patient_id": ZED["PatientID"]})
    assert [export["id"] for export in held.json["items"]] == [done.rpartition("/")[2]]


@embedded_only
def test_the_commands_import_a_list_and_name_its_bad_rows(unit, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, arguments, env={"HAUSTRA_DATA": str(tmp_path / "data")})

    name = unit.finished().rpartition("/")[2]
    (tmp_path / "list.csv").write_text(f"Patient ID,Name\n{ZED['PatientID']},Zed\n1.2E+15,Al\n,Bo")
    imported = run("opt-out", "import", str(tmp_path / "list.csv"))
    assert imported.exit_code == 1 and name in imported.stdout
    assert "line 3" in imported.stderr and "line 4" in imported.stderr
    assert "not downloaded" in run("opt-out", "exports", ZED["PatientID"]).stdout
    assert "Cohort: 1 frames" in run("export", "--project", "p", "--count").stdout
    assert run("opt-out", "remove", ZED["PatientID"]).exit_code == 0
    with unit.archive.database.read() as connection:
        assert opt_outs.find(connection, limit=1) == []
    assert "is not empty" in run("export", str(tmp_path), "--project", "p").stderr
    assert "no user or token" in run("project", "give", PROJECT, "someone").stderr
    add_user(unit.archive, "someone", Role.RESEARCHER)
    assert run("project", "give", PROJECT, "Someone").exit_code == 0
    assert "someone" in run("project", "list").stdout
    assert unit.researcher.get(f"{API}/exports/{name}").status_code == 404
    nothing = ["export", str(tmp_path / "none"), "--project", "p", "--histology", "adenoma"]
    assert "0 frames written" in run(*nothing).stdout and (tmp_path / "none/README.md").exists()
    gc.unfreeze()
    refused = unit.researcher.post(f"{API}/exports", json={"project": "p"})
    assert refused.status_code == 403 and "project give NAME t" in refused.json["detail"]


@embedded_only
def test_no_route_tells_a_researcher_who_a_patient_is(unit):
    mark(unit.archive, unit.zed, histology="adenoma", **STRANGER_NOTES)
    address, instance = unit.finished(), stored(unit.archive, unit.zed)
    [frame_id] = (row["frame_id"] for row in unit.manifest(address) if row["histology"])
    true = {"export": address.rpartition("/")[2], "frame_id": frame_id, "filename": "mark.svg"}
    true |= {"uid": unit.zed.SOPInstanceUID, "lesion_id": lesions_of(unit.archive, unit.zed)[0].id}
    private = "Quixley", ZED["PatientID"], "19551112", "20230917", "2023-09-17", "17 Sep 2023"
    private += instance.sha256, *(e.value for e in unit.zed if e.keyword.endswith("InstanceUID"))

    reached = set()
    every = routes(unit.app, lambda _, name: true.get(name, 1))
    for rule, method, path in sorted(every, key=lambda route: route[0].endpoint.endswith("cancel")):
        answer = unit.researcher.open(path, method=method)
        told = answer.data + str(answer.headers).encode()
        assert not [one for one in private if one.encode() in told], path
        assert answer.status_code < 500, path
        if answer.status_code < 400:
            reached.add(rule.endpoint)
    shared = {"health", "static", "openapi", "archive", "sessions", "account_pages"}
    assert {one.partition(".")[0] for one in reached} - shared == {"exports", "export_pages"}
    assert {"exports.similar", "exports.preview", "exports.fetch", "export_pages.frames"} < reached


@embedded_only
def test_de_identified_search_keeps_to_the_export_and_its_owner(unit):
    address = unit.finished()
    fill(unit.archive, image(0, "newer", PatientID="LATE-1"))
    manifest = unit.manifest(address)
    listed = unit.researcher.get(f"{address}/frames").json["items"]
    assert [one["frame_id"] for one in listed] == [row["frame_id"] for row in manifest]
    query = next(row for row in manifest if row["position"] == 2)

    def found(**asked):
        path = f"{address}/frames/{query['frame_id']}/similar"
        results = unit.researcher.get(path, query_string=asked).json["results"]
        return {result["frame_id"] for result in results}

    for mode in "combined", "topology", "duplicate", "zoom":
        others = {row["frame_id"] for row in manifest} - {query["frame_id"]}
        assert found(mode=mode, group="frame", quality="any") == others
    strangers = {row["frame_id"] for row in manifest if row["patient_id"] != query["patient_id"]}
    assert found(scope="others", quality="any") == strangers

    add_user(unit.archive, "rival", Role.RESEARCHER)
    rival = unit.app.test_client()
    assert log_in(rival, "rival").location == "/exports"
    for path in "", "/download", "/frames", f"/frames/{query['frame_id']}/preview.jpg":
        assert rival.get(address + path).status_code == 404
    assert rival.get(f"{API}/exports").json["items"] == []
    assert unit.client(Role.CLINICIAN).get(address).status_code == 403


@pytest.mark.parametrize("total", [8 << 30, 32 << 30, 1 << 40])
def test_an_export_stops_before_it_takes_the_room_that_intake_needs(tmp_path, monkeypatch, total):
    usage = shutil.disk_usage(tmp_path)._replace(total=total, free=reserve(total) + (100 << 20))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(DiskFullError):
        check_room(tmp_path)
    usage = usage._replace(free=2 << 30)
    check_room(tmp_path)
