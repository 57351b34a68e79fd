"""A backup drops only what the archive is on record as having deleted."""

import shutil
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from harness.in_process import put, status
from harness.lesions import GREY, lesion, read, write
from harness.records import (
    ANNA,
    BRUNO,
    all_rows,
    entry,
    haustra,
    rejection_note,
    still,
    stored_files,
)
from harness.releases import BUNDLES
from harness.web import TESTER
from haustra.catalog.stored_files import held_files
from haustra.db import schema
from haustra.lifecycle import deletion, uid_conflicts
from haustra.settings import Settings
from haustra_dicom.objects.undo_rejection import undo_note
from haustra_server.backup import rows
from haustra_server.backup.folder import BackupFolder
from haustra_server.bootstrap import open_archive

HERS, HIS = still(ANNA, "a", site=GREY), still(BRUNO, "b", site=GREY)


@pytest.fixture
def backup(tmp_path):
    def run(archive, status=0):
        return haustra(archive.settings, "backup", tmp_path / "backup", status=status)

    return run


@contextmanager
def rolled_back(archive, tmp_path, *, files=True, database=True):
    """What happens within is undone afterwards, as by going back to a machine's snapshot."""
    (kept := tmp_path / "snapshot").mkdir()
    snapshot, objects = rows.snapshot(archive.database, kept), archive.settings.data / "objects"
    shutil.copytree(objects, kept / "objects")
    yield
    if files:
        shutil.rmtree(objects)
        shutil.copytree(kept / "objects", objects)
    if not database:
        return
    with closing(sqlite3.connect(snapshot)) as earlier:
        if archive.settings.cluster:
            with mock.patch.object(rows, "require_unused"):
                rows.upload(earlier, archive.database)
        else:
            with closing(sqlite3.connect(archive.settings.data / rows.DATABASE_FILE)) as present:
                earlier.backup(present)


def restored(tmp_path):
    haustra(settings := Settings(data=tmp_path / "restored"), "restore", tmp_path / "backup")
    found = all_rows(archive := open_archive(settings))
    archive.database.engine.dispose()
    return len(stored_files(settings.data)), len(found["instances"]), len(found["lesions"])


@pytest.mark.parametrize(("files", "database"), [(True, True), (False, True), (True, False)])
def test_exams_and_lesions_outlive_a_rollback(archive, backup, tmp_path, files, database):
    put(archive, HERS)
    with rolled_back(archive, tmp_path, files=files, database=database):
        put(archive, HIS)
        lesion(archive, entry(archive, HIS), histology="adenoma")
        backup(archive)
    for _ in range(2):
        assert "rolled back" in backup(archive, status=1)
    assert restored(tmp_path) == (2, 2, 1)


def test_a_lesion_outlives_a_rollback_that_loses_no_file(archive, backup, tmp_path):
    put(archive, HERS)
    with rolled_back(archive, tmp_path):
        lesion(archive, entry(archive, HERS), histology="adenoma")
        backup(archive)
    deletion.delete_study(archive, TESTER, 1)  # Its event takes the id of the one that was lost.
    assert "audit trail" in backup(archive, status=1)
    assert restored(tmp_path) == (1, 1, 1)


def test_files_of_a_run_that_was_cut_short_outlive_a_rollback(embedded, backup, tmp_path):
    put(embedded, HERS)
    backup(embedded)
    with rolled_back(embedded, tmp_path):
        put(embedded, HIS)
        with mock.patch.object(BackupFolder, "publish", side_effect=OSError(28, "No space left")):
            backup(embedded, status=1)
    assert "1 files" in backup(embedded, status=1)
    haustra(embedded.settings, "import", tmp_path / "backup" / "objects")
    assert "removed 0" in backup(embedded) and status(embedded).instances == 2


def test_rows_that_vanish_without_a_record_stay_in_the_backup(embedded, backup, tmp_path):
    put(embedded, HERS)
    backup(embedded)
    write(embedded, lambda connection: connection.execute(schema.patients.delete()))
    assert "no record of deleting" in backup(embedded, status=1)
    assert restored(tmp_path) == (1, 1, 0)


def test_each_kind_of_deletion_still_reaches_the_backup(archive, backup, tmp_path):
    twin, rejected = still(BRUNO, "b", site=GREY // 2), still(BRUNO, "c", site=GREY)
    for dataset in HERS, HIS, twin, rejected, rejection_note(rejected):
        put(archive, dataset)
    rejected.file_meta.SourceApplicationEntityTitle = "ANOTHER WAY"
    put(archive, rejected)  # Withheld as a second file, which the undoing finds to be a repeat.
    assert "holds 6 files" in backup(archive)
    deletion.delete_patient(archive, TESTER, 1)
    uid_conflicts.discard(archive, TESTER, entry(archive, HIS).id)
    undo_note(archive, TESTER, 1)
    assert "removed 3" in backup(archive)
    assert stored_files(tmp_path / "backup") == {*read(archive, held_files)}


def test_the_first_releases_backup_goes_on_and_forgets_what_that_release_deleted(backup, tmp_path):
    with tarfile.open(BUNDLES[0]) as packed:
        packed.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "data" / rows.DATABASE_FILE)) as database:
        # What its deletion of an exam left, once it had been cleared away.
        [(uid,)] = database.execute("SELECT uid FROM studies WHERE date = '20230601'")
        database.executescript(
            f"""
            PRAGMA foreign_keys = ON;
            DELETE FROM studies WHERE uid = '{uid}';
            INSERT INTO audit_events VALUES (99, 0, 'user', 'a', '', '', 'delete', '', 1, '{uid}');
            INSERT INTO audit_exams VALUES (99, '{uid}');
            """
        )
    archive = open_archive(Settings(data=tmp_path / "data"))
    assert "removed 1" in backup(archive)
    archive.database.engine.dispose()
