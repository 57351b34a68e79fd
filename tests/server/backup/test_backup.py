import sqlite3
import stat
from contextlib import closing
from unittest import mock

import pytest
import sqlalchemy as sa

from harness.exporting import fill
from harness.in_process import put, status
from harness.lesions import lesion, write
from harness.objects import saved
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
from harness.web import TESTER
from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.db import schema
from haustra.errors import UnavailableError
from haustra.lifecycle import corrections, deletion
from haustra.lifecycle.patient_details import Details
from haustra.ops.verify.problems import Fault
from haustra.settings import Settings
from haustra_server.backup import rows
from haustra_server.backup.folder import BackupFolder
from haustra_server.backup.taking import take_backup
from haustra_server.bootstrap import open_archive

pytestmark = pytest.mark.slow

STILLS = [still(ANNA, "a", 1), still(ANNA, "a", 2, site=1), still(BRUNO, "b", site=2)]


@pytest.fixture
def opened():
    """Opens archives, and closes them after the test."""
    archives = []
    yield lambda settings: archives.append(open_archive(settings)) or archives[-1]
    for archive in archives:
        archive.database.engine.dispose()


@pytest.fixture
def embedded(tmp_path, opened):
    fill(archive := opened(Settings(data=tmp_path / "data")), *STILLS)
    return archive


@pytest.fixture
def cluster(postgresql, redis_server, tmp_path):
    """The settings of an empty cluster, but for its data folder."""
    urls = {"database_url": postgresql.new_database(), "redis_url": redis_server.url}
    return urls | {"index_dir": tmp_path / "index"}


def furnish(archive):
    """Give it rows of many kinds, and ids that have been used up."""
    fill(archive, *STILLS, last := still(BRUNO, "c", site=3))
    lesion(archive, entry(archive, STILLS[0]), note="Tab\t, line\n, \\N and Жанна")
    corrections.correct_patient(archive.database, TESTER, 1, Details(patient_id="MRN-1"))
    put(archive, rejection_note(STILLS[1]))
    deletion.delete_study(archive, TESTER, exam_of(archive, last).id)
    accounts.issue_token(archive.database, Principal("script", Role.ADMIN), TokenKind.API)


def lasting(archive):
    return {k: v for k, v in all_rows(archive).items() if k not in ("archive", "audit_events")}


def assert_carries_on(archive):
    fill(archive, new := still(BRUNO, "d"))
    assert (entry(archive, new).id, entry(archive, new).exam_id) == (5, 4)
    assert status(archive).frames == 3 and findings(archive) == {}


def test_a_backup_restores_whole_in_either_way_of_running(archive, cluster, tmp_path, opened):
    furnish(archive)
    before = lasting(archive)
    archive.index.refresh()
    accounts.issue_token(archive.database, Principal("browser", Role.ADMIN), TokenKind.SESSION)
    assert "holds 4 files" in haustra(archive.settings, "backup", tmp_path / "backup")
    for settings in Settings(data=tmp_path / "one"), Settings(data=tmp_path / "two", **cluster):
        assert "Restored 4 files" in haustra(settings, "restore", tmp_path / "backup")
        restored = opened(settings)
        assert lasting(restored) == before
        assert restored.identity[:2] == archive.identity[:2]
        assert_carries_on(restored)
        assert "not empty" in haustra(settings, "restore", tmp_path / "backup", status=1)

    # Row ids come round again, so the index and the cache of the time before must not serve.
    assert (
        archive.index_folder.exists()
        and restored.feature_cache._prefix != archive.feature_cache._prefix
    )
    restored.drop_earlier_indexes()
    assert [*(tmp_path / "index").iterdir()] == [restored.index_folder]


def test_frames_may_arrive_and_go_at_any_step_of_a_backup(archive, tmp_path, opened):
    fill(archive, *STILLS)
    brief, late = still(BRUNO, "brief"), still(BRUNO, "late")

    def gone(dataset):
        deletion.delete_study(archive, TESTER, exam_of(archive, dataset).id)

    steps = [
        lambda: (gone(STILLS[2]), fill(archive, brief)),  # Before the snapshot.
        lambda: (gone(brief), put(archive, late)),  # After it, before its last files are copied.
        lambda: (gone(STILLS[0]), put(archive, still(BRUNO, "too late"))),  # After the next.
    ]

    def track(names):
        steps.pop(0)()
        return names

    taken = take_backup(archive, TESTER, tmp_path / "backup", track=track)
    assert not steps and not taken.lacking
    haustra(settings := Settings(data=tmp_path / "restored"), "restore", tmp_path / "backup")
    restored = opened(settings)
    assert stored_uids(restored) == {one.SOPInstanceUID for one in (*STILLS[:2], late)}
    assert status(restored).pending == 1 and findings(restored) == {}


def test_a_snapshot_of_postgresql_is_of_one_moment(cluster, tmp_path, opened):
    fill(archive := opened(Settings(data=tmp_path / "data", **cluster)), STILLS[0])
    types = rows._types

    def meanwhile(cursor, table):
        if table is schema.instances:
            put(archive, STILLS[2])
        return types(cursor, table)

    with mock.patch.object(rows, "_types", meanwhile):
        path = rows.snapshot(archive.database, tmp_path)
    with closing(sqlite3.connect(path)) as snapshot:
        assert snapshot.execute("SELECT count(*) FROM instances").fetchall() == [(1,)]
        assert not snapshot.execute("PRAGMA foreign_key_check").fetchall()
    assert status(archive).instances == 2


def test_a_later_backup_copies_what_is_new_and_forgets_what_was_deleted(embedded, tmp_path):
    def backup(*options, **expected):
        return haustra(embedded.settings, "backup", tmp_path / "backup", *options, **expected)

    assert "Copied 3, and removed 0" in backup()
    deletion.delete_patient(embedded, TESTER, exam_of(embedded, STILLS[0]).patient_key)
    put(embedded, new := still(BRUNO, "c"))
    assert "Copied 1, and removed 2" in backup()
    files = [path for path in (tmp_path / "backup").rglob("*") if path.is_file()]
    assert not [path for path in files if b"Quillfeather" in path.read_bytes()]

    sha256 = entry(embedded, new).sha256
    original, copy = embedded.files.path(sha256), BackupFolder(tmp_path / "backup").file(sha256)
    whole = original.read_bytes()
    copy.write_bytes(whole[::-1])
    assert "Copied 1" in backup("--recheck") and copy.read_bytes() == whole
    original.write_bytes(whole[::-1])
    assert "Copied 0" in backup("--recheck") and copy.read_bytes() == whole
    copy.unlink()
    assert "lacks 1" in backup(status=1) and not copy.exists()


def test_a_backup_that_fails_leaves_the_one_before_whole(embedded, tmp_path, opened):
    take_backup(embedded, TESTER, tmp_path / "backup")
    deletion.delete_patient(embedded, TESTER, 1)
    with mock.patch.object(BackupFolder, "publish", side_effect=OSError(28, "No space left")):
        assert "No space" in haustra(embedded.settings, "backup", tmp_path / "backup", status=1)
    haustra(settings := Settings(data=tmp_path / "restored"), "restore", tmp_path / "backup")
    assert status(opened(settings)).instances == 3


def test_a_backup_overwrites_nothing_but_an_earlier_state_of_itself(embedded, tmp_path, opened):
    def refusal(settings, folder):
        return haustra(settings, "backup", folder, status=1)

    (mine := tmp_path / "letters").mkdir(), (mine / "one.txt").touch()
    assert "neither empty" in refusal(embedded.settings, mine)
    assert "inside each other" in refusal(embedded.settings, embedded.settings.data / "backup")
    assert "No such file" in refusal(embedded.settings, tmp_path / "unmounted" / "backup")
    take_backup(embedded, TESTER, older := tmp_path / "older")
    put(embedded, still(BRUNO, "c"))

    def overlap(names):
        assert "Another backup" in refusal(embedded.settings, newer)
        return names

    take_backup(embedded, TESTER, newer := tmp_path / "newer", track=overlap)
    assert "neither empty" in refusal(opened(Settings(data=tmp_path / "other")).settings, older)
    haustra(restored := Settings(data=tmp_path / "restored"), "restore", older)
    assert "not restored from" in refusal(restored, newer) and len(stored_files(newer)) == 4
    assert "Copied 0" in haustra(restored, "backup", older)


def test_a_restore_checks_what_it_reads_and_can_be_run_again(embedded, tmp_path, opened):
    backup, settings = BackupFolder(tmp_path / "backup"), Settings(data=tmp_path / "restored")

    def restore(*options, status=1):
        return haustra(settings, "restore", backup.root, *options, status=status)

    assert "no finished backup" in restore()
    manifest = take_backup(embedded, TESTER, backup.root).manifest
    one = backup.file(entry(embedded, STILLS[0]).sha256)
    for path in backup.root / "manifest.json", backup.database(manifest.database), one:
        whole = path.read_bytes()
        path.write_bytes(whole[:-20] + bytes([whole[-20] ^ 0xFF]) + whole[-19:])
        assert str(path) in restore() and not (settings.data / "haustra.sqlite").exists()
        if path != one:
            path.write_bytes(whole)

    started = open_archive(settings)
    with pytest.raises(UnavailableError, match="another's"):
        started.require_folder()
    assert "Stop `haustra serve`" in restore("--allow-damage")
    started.database.engine.dispose()
    assert "1 files are lacking" in restore("--allow-damage")
    assert [*findings(opened(settings))] == [Fault.MISSING]


def test_a_lost_database_is_restored_beside_its_files(embedded, tmp_path, opened):
    take_backup(embedded, TESTER, tmp_path / "backup")
    put(embedded, still(BRUNO, "since the backup"))
    embedded.database.engine.dispose()
    (database := embedded.settings.data / "haustra.sqlite").write_bytes(b"rubbish" * 999)
    restore = embedded.settings, "restore", tmp_path / "backup"
    assert "Move it away" in haustra(*restore, status=1)
    database.unlink()
    assert "--keep-files" in haustra(*restore, status=1)
    (own := embedded.settings.data / "exports" / "for the paper").mkdir(parents=True)
    assert "1 files came later" in haustra(*restore, "--keep-files") and own.exists()
    haustra(embedded.settings, "import", embedded.settings.data / "objects")
    assert status(again := opened(embedded.settings)).instances == 4 and findings(again) == {}


def test_an_embedded_archive_moves_to_postgresql(cluster, tmp_path, opened):
    furnish(archive := opened(Settings(data=tmp_path / "data")))
    before, settings = lasting(archive), Settings(data=tmp_path / "data", **cluster)
    archive.index.refresh()
    assert "HAUSTRA_DATABASE_URL" in haustra(archive.settings, "move-to-postgresql", status=1)
    assert "Stop `haustra serve`" in haustra(settings, "move-to-postgresql", status=1)
    archive.database.engine.dispose()
    haustra(settings, "move-to-postgresql")
    assert not [*settings.data.glob("haustra.sqlite*")] and not archive.index_folder.exists()
    moved = opened(settings)
    assert lasting(moved) == before
    assert_carries_on(moved)
    # Without the URLs, no server may start an empty archive on the cluster's files.
    assert "another's" in haustra(archive.settings, "verify", status=1)


def test_a_move_that_fails_changes_neither_database(embedded, cluster, opened):
    def numbered(number, description):
        change = schema.series.update().values(number=number, description=description)
        write(embedded, lambda connection: connection.execute(change))
        embedded.database.engine.dispose()

    settings = Settings(data=embedded.settings.data, **cluster)
    numbered(1 << 40, "")
    assert "could not be copied" in haustra(settings, "move-to-postgresql", status=1)
    assert status(embedded).instances == 3
    numbered(1, "a\0b")
    with (busy := opened(settings)).database.read(), mock.patch.object(rows, "_LOOKS", 1):
        assert "Others are connected" in haustra(settings, "move-to-postgresql", status=1)
    busy.database.engine.dispose()
    haustra(settings, "move-to-postgresql")
    with busy.database.read() as connection:
        assert connection.scalar(sa.select(schema.series.c.description)) == "a\ufffdb"


def test_files_and_folders_are_private_whatever_the_umask(tmp_path):
    """The commands run under a umask of 022, and in folders that are open to all, as mounts are."""
    sent = saved(tmp_path / "sent", *STILLS)
    for name in "data", "backup", "restored":
        (tmp_path / name).mkdir(), (tmp_path / name).chmod(0o755)
    settings = Settings(data=tmp_path / "data")
    for command in ["import", *sent], ["verify"], ["backup", tmp_path / "backup"]:
        haustra(settings, *command)
    haustra(Settings(data=tmp_path / "restored"), "restore", tmp_path / "backup")
    made = [
        path for name in ("data", "backup", "restored") for path in (tmp_path / name).rglob("*")
    ]
    assert len(made) > 20
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}
    (tmp_path / "data/haustra.sqlite").chmod(0o644)
    assert Fault.EXPOSED.advice in haustra(settings, "verify", status=1)
