import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa

from harness import exporting
from harness.exporting import Brightness, fill
from harness.in_process import put, status
from harness.lesions import GREY, lesion, write
from harness.records import (
    ANNA,
    BRUNO,
    all_rows,
    entry,
    exam_of,
    findings,
    haustra,
    rejection_note,
    still,
    stored_files,
    stored_uids,
)
from harness.web import TESTER, app_with, bearer, events
from haustra.accounts import Role
from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.catalog.lookup import FrameKey
from haustra.db import schema
from haustra.errors import StaleError
from haustra.export import snapshot
from haustra.export.cohort import parse_order
from haustra.jobs import job_queue
from haustra.lesions import verdicts
from haustra.lifecycle import corrections, deletion, purge
from haustra.lifecycle.patient_details import Details
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.runtime import housekeeping
from haustra_workers.indexing.batch import work_batch


def holders(folder, *traces):
    """Each file under a folder that has one of the byte strings in its name or its content."""
    found = []
    for path in filter(Path.is_file, folder.rglob("*")):
        content = bytes(path) + path.read_bytes()
        found += [(path.name, trace[:24]) for trace in traces if trace in content]
    return found


def time_passes(archive):
    write(archive, lambda connection: connection.execute(schema.erasures.update().values(due_at=0)))
    purge.catch_up(archive)


def table_files(archive, *names):
    """As PostgreSQL has them on its disk."""
    with archive.database.read() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        content = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
        related = f"{content} WHERE relname ~ '{'|'.join(names)}' AND relkind IN ('r', 'i')"
        return b"".join(connection.exec_driver_sql(related).scalars())


@pytest.mark.slow
def test_no_byte_of_a_deleted_patient_is_left(archive, tmp_path):
    misspelt = ANNA | {"PatientID": "MRN-TYPO-77", "PatientName": "Quilfether^Ana"}
    hers = [
        still(
            ANNA, "a", 1, site=0, AccessionNumber="ACC-90210", StudyDescription="Her colonoscopy"
        ),
        still(ANNA, "a", 2, site=1),
        still(misspelt, "b", site=3),
    ]
    fill(archive, *hers, his := still(BRUNO, "c", site=2))
    lesion(archive, entry(archive, hers[0]), note="Sessile, behind the second fold")
    pair = (FrameKey(entry(archive, one).id) for one in (hers[0], his))
    write(archive, verdicts.record, *pair, verdicts.Judgement.WRONG_MATCH, "doctor")
    key, other = (exam_of(archive, one).patient_key for one in (hers[0], hers[2]))
    corrections.merge_patients(archive.database, TESTER, other, key)

    client, admin = app_with(archive).test_client(), bearer(archive)
    thumbnails = [client.get(f"/frames/{n}/thumbnail.jpg", headers=admin).data for n in (1, 2, 3)]
    another_host = Archive(archive.settings.model_copy(update={"index_dir": tmp_path / "other"}))
    another_host.index.refresh()
    in_index = [row.tobytes() for row in archive.index.columns(1)["embedding"][:3]]
    blobs = archive.feature_cache.read(schema.features.c.keypoints, [1, 2, 3])
    put(archive, rejection_note(hers[1]))
    exporting.add_project(archive)
    snapshot.start(archive, TESTER, parse_order({"project": exporting.PROJECT}), served=True)
    exporting.work_next(archive)
    assert [*archive.settings.data.glob("exports/*/*/export.zip")]

    words = [*ANNA.values(), *misspelt.values(), "Quillfeather", "quillfeather", "quilfether"]
    words = [word.encode() for word in (*words, "ACC-90210", "Her colonoscopy", "second fold")]
    pixels = [one.PixelData[-600:-100] for one in hers] + [one[-300:] for one in thumbnails]
    traces = [*words, *pixels, in_index[0], in_index[2], *(blobs[n][300:500] for n in (1, 3))]
    assert {trace for _, trace in holders(tmp_path, *pixels)} == {one[:24] for one in pixels}

    assert client.delete(f"/api/v1/patients/{key}?objects=3", headers=admin).status_code == 409
    clinician = bearer(archive, Role.CLINICIAN)
    assert client.delete(f"/api/v1/patients/{key}", headers=clinician).status_code == 403
    answer = client.delete(f"/api/v1/patients/{key}?objects=4", headers=admin)
    assert answer.json == {"objects": 4, "cleared": True}
    another_host.index.refresh()  # As its housekeeper does each second.
    another_host.database.engine.dispose()

    assert holders(tmp_path, *traces, in_index[1], blobs[2][300:500]) == []
    assert not [*archive.settings.data.glob("exports/*")]
    if archive.settings.cluster:
        assert not archive.feature_cache._redis.keys(f"*{archive.identity.uuid}*")
        kept = table_files(archive, "patients", "aliases", "former_ids", "studies", "lesions")
        assert b"Oakhollow" in kept and not [word for word in words if word in kept]
    rows = all_rows(archive)
    assert not [word for word in words if word.decode() in repr(rows)]
    assert not rows["verdicts"] and len(rows["features"]) == 1
    assert stored_uids(archive) == {his.SOPInstanceUID} and findings(archive) == {}
    [event] = events(archive, action="delete", patient=ANNA["PatientID"])
    assert event.detail == "a patient, 4 objects"
    time_passes(archive)
    assert not all_rows(archive)["erasures"]


def test_rows_that_have_moved_between_pages_leave_no_copy(tmp_path):
    archive, chance = open_archive(Settings(data=tmp_path / "data")), random.Random(1)
    names = [f"name{chance.getrandbits(64):016x}" for _ in range(1500)]
    blank = {"issuer": "", "birth_date": "", "sex": "", "held": False}
    rows = [blank | dict.fromkeys(["identifier", "name", "folded_name"], name) for name in names]
    with archive.database.write() as connection:
        connection.execute(schema.patients.insert(), rows)
        connection.execute(schema.patients.delete().where(schema.patients.c.id % 3 == 0))
    deletion.delete_patient(archive, TESTER, 1)
    assert holders(tmp_path, *(name.encode() for name in [names[0], *names[2::3]])) == []
    assert len(all_rows(archive)["patients"]) == 999


@pytest.mark.slow
def test_a_worker_that_holds_the_job_stores_nothing(archive):
    put(archive, dataset := still(ANNA, "a"))
    batch = job_queue.claim(archive.database, [1], 8, 600)

    class Overtaken(Brightness):
        def estimate(self, views):
            deletion.delete_study(archive, TESTER, exam_of(archive, dataset).id)
            put(archive, dataset)
            return super().estimate(views)

    with ThreadPoolExecutor(1) as pool:
        work_batch(archive, batch, Overtaken(), pool)
    assert (status(archive).frames, status(archive).pending) == (0, 1)
    fill(archive)
    assert status(archive).frames == 1 and findings(archive) == {}


@pytest.mark.slow
def test_the_keeper_finishes_a_deletion_and_spares_what_was_sent_again(archive):
    fill(archive, resent := still(ANNA, "a", 1), still(ANNA, "a", 2, site=1))
    with (
        mock.patch.object(purge, "finish", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        deletion.delete_patient(archive, TESTER, exam_of(archive, resent).patient_key)
    assert len(stored_files(archive.settings.data)) == 2 and findings(archive) == {}
    put(archive, resent)
    time_passes(archive)
    assert stored_files(archive.settings.data) == {entry(archive, resent).sha256}
    assert findings(archive) == {}


def test_a_deletion_reaches_a_file_without_a_row_and_no_other_such_file(archive, monkeypatch):
    def lose_row(dataset, hours_ago):
        put(archive, dataset)
        found = entry(archive, dataset)
        row = schema.instances.delete().filter_by(id=found.id)
        write(archive, lambda connection: connection.execute(row))
        os.utime(archive.files.path(found.sha256), (time.time() - hours_ago * 3600,) * 2)
        return found.sha256

    put(archive, deleted := still(ANNA, "a", 1))
    lose_row(still(ANNA, "a", 2), hours_ago=4)
    came_later = lose_row(still(ANNA, "a", 3), hours_ago=-2)
    never_deleted = lose_row(other := still(BRUNO, "b", 1), hours_ago=4)
    deletion.delete_patient(archive, TESTER, exam_of(archive, deleted).patient_key)
    # As when an admin deletes the only object of that exam which has a row.
    audit_log.record(
        archive.database,
        TESTER,
        audit_log.Action.DELETE,
        [other.StudyInstanceUID],
        "failed, 1 object",
    )
    write(archive, lambda c: c.execute(schema.studies.delete()))

    monkeypatch.setattr(housekeeping, "_FIRST_SECONDS", 0)
    monkeypatch.setattr("haustra.ops.verify.files._RETRY_SECONDS", -86400)
    housekeeping.Housekeeping(archive).run_due_tasks()
    assert stored_files(archive.settings.data) == {came_later, never_deleted}


@pytest.mark.slow
def test_deleting_sending_and_indexing_at_once_leave_no_row_without_its_file(archive):
    datasets = [still(ANNA, "a", number, GREY) for number in range(3)]

    def delete():
        for _ in range(4):
            with archive.database.read() as connection:
                key = connection.scalar(sa.select(schema.patients.c.id))
            if key:
                deletion.delete_patient(archive, TESTER, key)
            put(archive, datasets[0])

    with ThreadPoolExecutor(3) as pool:
        tasks = [pool.submit(delete), pool.submit(lambda: [put(archive, d) for d in datasets * 8])]
        tasks.append(pool.submit(lambda: [fill(archive, one) for one in datasets * 2]))
    for task in tasks:
        task.result()
    time_passes(archive)
    assert findings(archive) == {}
    assert len(stored_files(archive.settings.data)) == status(archive).instances


def test_a_long_reader_delays_only_the_last_traces(archive):
    put(archive, dataset := still(ANNA, "a"))
    with (
        archive.database.read() as reader,
        mock.patch("haustra.lifecycle.vacuum._WAIT_MILLISECONDS", 1),
    ):
        reader.exec_driver_sql("BEGIN")
        reader.execute(sa.select(schema.patients)).all()
        deleted = deletion.delete_study(archive, TESTER, exam_of(archive, dataset).id)
        assert not deleted.cleared and not stored_files(archive.settings.data)
    assert purge.finish(archive)


def test_the_command_line_asks_first_and_never_guesses_the_patient(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    namesake = BRUNO | {"PatientID": ANNA["PatientID"]}
    sent = still(ANNA, "a"), still(ANNA, "b"), still(namesake, "c")
    for dataset in sent:
        put(archive, dataset)
    with pytest.raises(StaleError, match="2 objects, not 1"):
        deletion.delete_patient(archive, TESTER, 1, objects=1)

    def run(*arguments, **options):
        return haustra(archive.settings, *arguments, **options)

    assert "Choose one with --key" in run("patient", "delete", ANNA["PatientID"], "--yes", status=1)
    assert "another ID" in run("patient", "delete", "X", "--key", 1, "--yes", status=1)
    assert "No patient" in run("patient", "delete", "MRN", "--yes", status=1)
    assert "no archive" in run("patient", "delete", "MRN", data=tmp_path / "typo", status=1)
    assert "no such exam" in run("exam", "delete", "", "--yes", status=1)
    assert "Quillfeather" in run("exam", "delete", sent[0].StudyInstanceUID, input="n", status=1)
    assert status(archive).instances == 3
    assert "Deleted 1 objects" in run("exam", "delete", sent[0].StudyInstanceUID, input="y")
    assert sent[1].StudyInstanceUID in run("patient", "show", ANNA["PatientID"])
    run("patient", "delete", ANNA["PatientID"], "--key", 1, input="y")
    assert stored_uids(archive) == {sent[2].SOPInstanceUID} and not status(archive).held_patients
    corrections.correct_patient(archive.database, TESTER, 2, Details(patient_id="MRN-9"))
    run("patient", "delete", "MRN-9", "--yes")
    assert not any(all_rows(archive)[name] for name in ("patients", "aliases", "former_ids"))
