"""A database that is read-only, locked, pooled or wrongly made is never the object's fault."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from pydicom import Dataset

from harness import pdus
from harness.exporting import fill
from harness.in_process import put, status
from harness.listening import listening
from harness.objects import encoded, image
from harness.processes import free_port
from harness.records import ANNA, BRUNO, exam_of, haustra, still
from harness.services import PgBouncer
from harness.web import TESTER, app_with, bearer
from haustra.archive import Archive
from haustra.db import engine
from haustra.db.engine import Lock
from haustra.db.schema import peers
from haustra.errors import UnavailableError
from haustra.lifecycle import deletion
from haustra.pacs import refusal_log
from haustra.settings import Settings
from haustra_dicom.objects import receive
from haustra_migrations import upgrade
from haustra_server.backup import rows

pytestmark = pytest.mark.slow

TRY_AGAIN = 0xA700


@pytest.fixture(scope="module")
def pgbouncer(postgresql):
    with closing(PgBouncer(postgresql)) as pooler:
        yield pooler


@pytest.fixture(params=["direct", "pooled"])
def route(request):
    """From a database's own URL to the one that Haustra is given."""
    return request.getfixturevalue("pgbouncer").before if request.param == "pooled" else str


@pytest.fixture
def cluster(redis_server):
    return lambda url: {"database_url": url, "redis_url": redis_server.url}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(engine, "LOCK_SECONDS", 0.3)
    monkeypatch.setattr(refusal_log, "PATIENCE_SECONDS", 0.3)


def run(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def open_several(pooled_url):
    """The pooler keeps these connections, and then gives each transaction the next in turn."""
    with psycopg.connect(pooled_url) as one, psycopg.connect(pooled_url) as other:
        one.execute("SELECT 1"), other.execute("SELECT 1")


def c_store(archive, dataset):
    with pdus.Connection(archive.settings.dicom_port, pdus.STORE) as tower:
        return tower.ask(pdus.store(dataset.SOPInstanceUID, encoded(dataset)))


def stow(archive, dataset, token):
    """The HTTP status, and the reasons of the objects that failed."""
    body = b"--b\r\nContent-Type: application/dicom\r\n\r\n" + encoded(dataset) + b"\r\n--b--"
    kind = "multipart/related; type=application/dicom; boundary=b"
    client = app_with(archive).test_client()
    answer = client.post("/dicom-web/studies", data=body, content_type=kind, headers=token)
    failed = Dataset.from_json(answer.json).get("FailedSOPSequence", [])
    return answer.status_code, [each.FailureReason for each in failed]


def diagnosis(settings):
    """The doctor's faults of the database."""
    ports = {"dicom_port": free_port(), "http_port": free_port()}
    lines = haustra(settings, "doctor", status=1, **ports).splitlines()
    return " ".join(line for line in lines if line.startswith("FAULT  Database"))


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    """The doctor would load one, which is slow."""
    monkeypatch.setattr("haustra_server.cli.doctor.check_model", lambda *_: iter(()))
    monkeypatch.setattr("haustra_server.cli.doctor.check_gpu", lambda: iter(()))


def test_a_read_only_database_is_waited_out(postgresql, cluster, tmp_path):
    url = postgresql.new_database("failed_over")
    with listening(tmp_path, **cluster(url)) as archive:
        token = bearer(archive)
        run(url, "ALTER DATABASE failed_over SET default_transaction_read_only = on")
        archive.database.engine.dispose()
        answer = c_store(archive, image())
        assert (answer.Status, "read-only" in answer.ErrorComment) == (TRY_AGAIN, True)
        assert stow(archive, image(), token) == (503, [TRY_AGAIN])
        assert "read-only. Point HAUSTRA_DATABASE_URL" in diagnosis(archive.settings)
        assert "read-only" in haustra(archive.settings, "retry", status=1)
        assert status(archive).instances == 0

        # Connections that are already open stay read-only, as those to a former primary do.
        writable = "SET default_transaction_read_only = off"
        run(url, writable, "ALTER DATABASE failed_over RESET ALL")
        assert [c_store(archive, image()).Status for _ in range(2)][-1] == 0
        assert not diagnosis(archive.settings)


def test_all_works_through_pgbouncer(postgresql, pgbouncer, cluster, tmp_path):
    url = postgresql.new_database()
    open_several(pgbouncer.before(url))
    with listening(tmp_path, **cluster(pgbouncer.before(url))) as archive:
        objects = [still(ANNA, "a", number) for number in range(1, 25)]
        with ThreadPoolExecutor(4) as pool:
            assert {each.Status for each in pool.map(lambda o: c_store(archive, o), objects)} == {0}
        fill(archive, leaving := still(BRUNO, "b"))
        assert deletion.delete_study(archive, TESTER, exam_of(archive, leaving).id).cleared
        assert not diagnosis(archive.settings)
        haustra(archive.settings, "verify")
        haustra(archive.settings, "backup", tmp_path / "backup")

    left = "SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'"
    left += " UNION SELECT name FROM pg_prepared_statements"
    assert not any(run(pgbouncer.before(url), left) for _ in range(10))

    new = pgbouncer.before(postgresql.new_database())
    open_several(new)
    settings = Settings(data=tmp_path / "restored", index_dir=tmp_path / "index", **cluster(new))
    assert "Restored 24 files" in haustra(settings, "restore", tmp_path / "backup")


def test_the_writable_one_of_several_servers_is_found(postgresql, cluster, tmp_path):
    name = postgresql.new_database().rpartition("/")[2]
    hosts = f"host=127.0.0.1:{free_port()}&host=127.0.0.1:{postgresql.port}"
    url = f"postgresql://haustra@/{name}?{hosts}&target_session_attrs=read-write"
    with listening(tmp_path, **cluster(url)) as archive:
        assert c_store(archive, image()).Status == 0


def test_a_restore_sees_a_server_behind_pgbouncer(postgresql, pgbouncer, cluster, tmp_path):
    settings = Settings(data=tmp_path, **cluster(pgbouncer.before(postgresql.new_database())))
    upgrade(restoring := Archive(settings).database)
    server, done = Archive(settings), threading.Event()

    def keep():
        while not done.wait(0.1):
            status(server)

    (keeper := threading.Thread(target=keep)).start()
    try:
        with pytest.raises(UnavailableError, match="Others"), restoring.read() as connection:
            rows.require_unused(connection)
    finally:
        done.set()
        keeper.join()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_no_archive_is_made_in_another_encoding(postgresql, cluster, tmp_path, encoding):
    url = postgresql.new_database(options=f"ENCODING {encoding} TEMPLATE template0")
    settings = Settings(data=tmp_path, **cluster(url))
    for words in haustra(settings, "status", status=1), diagnosis(settings):
        assert f"in {encoding}, and not in UTF8. Create one with" in words


def test_an_archive_in_latin1_goes_on_and_can_be_moved(postgresql, cluster, tmp_path, monkeypatch):
    url = postgresql.new_database(options="ENCODING LATIN1 TEMPLATE template0")
    monkeypatch.setattr("haustra_migrations.require_utf8", lambda _: None, raising=False)
    foreign = image(exam="b", PatientID="2B", PatientName="Иванова^Жанна")
    with listening(tmp_path, **cluster(url)) as archive:
        assert c_store(archive, image(PatientID="1A", PatientName="Müller^Ann")).Status == 0
        answer = c_store(archive, foreign)
        assert (answer.Status, "not in UTF8" in answer.ErrorComment) == (TRY_AGAIN, True)
        assert "in LATIN1" in diagnosis(archive.settings)
        haustra(archive.settings, "backup", tmp_path / "backup")

    moved = cluster(postgresql.new_database())
    haustra(archive.settings, "restore", "--keep-files", tmp_path / "backup", **moved)
    with listening(tmp_path, **moved) as archive:
        assert c_store(archive, foreign).Status == 0
    names = run(moved["database_url"], "SELECT name FROM patients ORDER BY id")
    assert names == [("Müller^Ann",), ("Иванова^Жанна",)]


def test_missing_rights_are_named(postgresql, cluster, tmp_path):
    url = postgresql.new_database()
    run(url, "CREATE ROLE guest LOGIN")
    as_guest = cluster(url.replace("haustra@", "guest@"))
    settings = Settings(data=tmp_path, **as_guest)
    for words in haustra(settings, "status", status=1), diagnosis(settings):
        assert "permission denied for schema public. Make Haustra's role the owner" in words

    run(url, "GRANT CREATE ON SCHEMA public TO guest")
    with listening(tmp_path, **as_guest) as archive:
        run(url, "REVOKE INSERT ON instances FROM guest")
        assert c_store(archive, image()).Status == TRY_AGAIN
        assert "permission denied for table instances" in diagnosis(archive.settings)


def test_an_old_or_damaged_sqlite_is_named(tmp_path, monkeypatch):
    settings = Settings(data=tmp_path)
    (tmp_path / "haustra.sqlite").write_bytes(b"no database" * 1000)
    for words in haustra(settings, "status", status=1), diagnosis(settings):
        assert "The database is damaged" in words
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    for words in haustra(settings, "status", status=1), diagnosis(settings):
        assert "SQLite 3.34.1, and Haustra needs 3.35" in words


@pytest.mark.parametrize("url", ["postgresql://me:a-secret@127.0.0.1:x/db", "postgres a-secret"])
def test_a_malformed_url_is_named_without_its_password(cluster, tmp_path, url):
    words = haustra(Settings(data=tmp_path, **cluster(url)), "status", status=1)
    assert "is not of the form" in words and "a-secret" not in words


def test_an_unforeseen_failure_leaves_the_object_with_its_sender(tmp_path, monkeypatch):
    monkeypatch.setattr(receive, "admit", lambda *_, **__: 1 / 0)
    with listening(tmp_path) as archive:
        assert c_store(archive, image()).Status == TRY_AGAIN


def is_refused_while_locked(archive):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: c_store(archive, image(number=n)), range(1, 5)))
    assert {answer.Status for answer in answers} == {TRY_AGAIN}
    return all("locked" in each for each in (answers[0].ErrorComment, diagnosis(archive.settings)))


def test_a_held_lock_is_answered_on_postgresql(postgresql, route, cluster, tmp_path, impatient):
    url = postgresql.new_database()
    with listening(tmp_path, **cluster(route(url))) as archive:
        with psycopg.connect(url) as dead:
            dead.execute(f"SELECT pg_advisory_xact_lock({Lock.CATALOGUE.value})")
            assert is_refused_while_locked(archive)
            dead.execute("LOCK TABLE peers")
            with pytest.raises(UnavailableError, match="locked"), archive.database.read() as reader:
                reader.execute(peers.select())
        assert c_store(archive, image()).Status == 0


def test_a_held_lock_is_answered_on_sqlite(tmp_path, impatient):
    with listening(tmp_path) as archive:
        with closing(sqlite3.connect(tmp_path / "data/haustra.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert is_refused_while_locked(archive)
        with archive.database.write():
            assert is_refused_while_locked(archive)
        assert c_store(archive, image()).Status == 0


def test_a_silent_writer_loses_its_lock_but_long_work_goes_on(
    postgresql, route, cluster, tmp_path, monkeypatch
):
    url = postgresql.new_database()
    with listening(tmp_path, **cluster(route(url))) as archive:
        monkeypatch.setattr(engine, "IDLE_SECONDS", 0.2)
        with archive.database.read() as reader, archive.database.write(Lock.SCHEMA) as migration:
            with pytest.raises(UnavailableError), archive.database.write(Lock.CATALOGUE) as silent:
                monkeypatch.undo()
                put(archive, image())
                silent.execute(peers.select())
            assert status(archive).instances == 1
            assert reader.execute(peers.select()).all() == migration.execute(peers.select()).all()


def test_a_migration_outwaits_another(archive, impatient):
    other = Archive(archive.settings).database

    def migrate():
        with other.write(Lock.SCHEMA):
            return "done"

    with ThreadPoolExecutor(1) as pool:
        with archive.database.write(Lock.SCHEMA):
            waiting = pool.submit(migrate)
            with pytest.raises(TimeoutError):
                waiting.result(3 * engine.LOCK_SECONDS)
        assert waiting.result() == "done"
    other.engine.dispose()


def test_both_ends_notice_a_machine_that_is_gone(postgresql, cluster, tmp_path):
    url = postgresql.new_database() + "?connect_timeout=7"
    with Archive(Settings(data=tmp_path, **cluster(url))).database.write() as connection:
        ours = connection.connection.driver_connection.info.get_parameters()
        theirs = connection.scalar(sa.text("SHOW tcp_keepalives_idle"))
    assert (ours["keepalives_idle"], theirs, ours["connect_timeout"]) == ("10", "10", "7")
