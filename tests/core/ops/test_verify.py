import os

import numpy as np
import pytest

from harness.exporting import fill
from harness.in_process import status
from harness.records import ANNA, BRUNO, entry, exam_of, findings, haustra, still
from harness.web import TESTER
from haustra.batching import failing
from haustra.db import schema
from haustra.index.rows import DTYPES
from haustra.lifecycle import deletion
from haustra.ops.verify.problems import Fault
from haustra.ops.verify.verification import verify
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive

STILLS = [still(ANNA, "a", 1), still(ANNA, "a", 2, site=1), still(BRUNO, "b", site=2)]


@pytest.mark.slow
def test_each_fault_is_found_with_what_to_do_and_what_is_derived_is_mended(archive):
    fill(archive, *STILLS)
    assert "3 files (0.00 GB) and 3 frames. All is well" in haustra(archive.settings, "verify")
    lost, rotten, _ = (archive.files.path(entry(archive, one).sha256) for one in STILLS)
    whole = {path: path.read_bytes() for path in (lost, rotten)}
    lost.unlink()
    rotten.write_bytes(whole[rotten][:-9] + b"one sector"[:9])
    old, young = (lost.with_stem(lost.stem[:-8] + digit * 8) for digit in "01")
    old.touch(), young.touch(), os.utime(old, (0, 0))
    with next(archive.index_folder.glob("*/*/embedding")).open("r+b") as file:
        file.write(bytes(DTYPES["embedding"].itemsize))
    with archive.database.write() as connection:  # Behind the back of the change log.
        connection.execute(schema.features.delete().filter_by(id=3))
        connection.execute(schema.erasures.insert().values(sha256="f" * 64, at=0, due_at=1e12))

    assert findings(archive) == {
        Fault.MISSING: [f"{lost} ({STILLS[0].SOPInstanceUID})"],
        Fault.DAMAGED: [f"{rotten} ({STILLS[1].SOPInstanceUID})"],
        Fault.STRAY: [str(old)],
        Fault.INDEX: ["feature 1", "feature 3"],
        Fault.UNQUEUED: [STILLS[2].SOPInstanceUID],
        Fault.UNERASED: ["f" * 64],
    }
    assert Fault.DAMAGED not in verify(archive, quick=True).findings
    said = haustra(archive.settings, "verify", status=1)
    assert all(fault.advice in said for fault in findings(archive))

    fill(archive, *STILLS[:2])  # The sender sends them again.
    old.unlink()
    assert "All is well" in haustra(archive.settings, "verify", "--repair")
    assert {path: path.read_bytes() for path in whole} == whole
    assert status(archive).pending == 1


@pytest.mark.slow
def test_objects_that_come_and_go_during_the_check_raise_no_alarm(archive, monkeypatch):
    fill(archive, *STILLS)

    def busy(names):
        deletion.delete_study(archive, TESTER, exam_of(archive, STILLS[2]).id)
        fill(archive, arrival := still(BRUNO, "c"))
        os.utime(archive.files.path(entry(archive, arrival).sha256), (0, 0))
        return names

    columns = archive.index.columns

    def overtaken(version_id):
        monkeypatch.undo()
        before = columns(version_id)
        fill(archive, still(BRUNO, "d"))
        deletion.delete_study(archive, TESTER, exam_of(archive, STILLS[0]).id)
        return before

    assert verify(archive, track=busy).findings == {}
    monkeypatch.setattr(archive.index, "columns", overtaken)
    assert findings(archive) == {}
    assert status(archive).frames == 2


@pytest.mark.slow
def test_a_frame_that_is_twice_in_the_index_is_found(tmp_path, monkeypatch):
    archive = open_archive(Settings(data=tmp_path / "data"))
    fill(archive, STILLS[0])
    twice = {name: np.concatenate([rows] * 2) for name, rows in archive.index.columns(1).items()}
    monkeypatch.setattr(archive.index, "columns", lambda _: twice)
    assert findings(archive) == {Fault.INDEX: ["feature 1"]}


@pytest.mark.slow
def test_a_damaged_database_is_a_finding(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    fill(archive, STILLS[0])
    with archive.database.read() as connection:
        where = "SELECT rootpage FROM sqlite_master WHERE name = 'series'"
        page = connection.exec_driver_sql(where).scalar()
    archive.database.engine.dispose()
    with (tmp_path / "data/haustra.sqlite").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert Fault.DATABASE.advice in haustra(archive.settings, "verify", status=1)


def test_a_folder_without_an_archive_does_not_pass_for_a_sound_one(tmp_path):
    for command in ["verify"], ["backup", tmp_path / "backup"]:
        assert "no archive" in haustra(Settings(data=tmp_path / "typo"), *command, status=1)
    assert not [*tmp_path.iterdir()]


def test_work_on_many_files_keeps_their_order_and_stops_at_an_error():
    assert failing(lambda number: number % 100, range(1000)) == [*range(0, 1000, 100)]
    numbers = iter(range(100_000))
    with pytest.raises(ZeroDivisionError):
        failing(lambda number: 1 / number, numbers)
    assert next(numbers) < 1000
