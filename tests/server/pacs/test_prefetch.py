"""A new exam fetches its patient's earlier endoscopies from Orthanc, and no one else's."""

import socket

import pytest

from harness import pacs as harness
from harness.in_process import indexed, put
from harness.lesions import write
from harness.listening import register
from harness.pacs import all_errands, exam, run_errands, stored, uids, with_settings
from harness.processes import free_port, wait_until
from harness.records import exam_of
from harness.web import TESTER, events
from haustra.db import schema
from haustra.jobs.job_queue import Priority
from haustra.lifecycle import corrections
from haustra.lifecycle.patient_details import Details
from haustra.pacs import outbox, prefetch
from haustra.pacs.outbox import Kind
from haustra_server.pacs.runner import Runner

pytestmark = pytest.mark.slow

ANNA = {"PatientID": "A-7", "PatientName": "Berg^Anna", "PatientBirthDate": "19500101"}
HERS = [
    exam("hers", "20200101", 2, **ANNA),
    exam("maiden name", "20100101", **ANNA | {"PatientName": "Holm^Anna"}),
    exam("same day", "20240501", StudyTime="0700", IssuerOfPatientID="NORTH", **ANNA),
]
SHARED = exam("shared", "20190101", **ANNA)
NOT_HERS = [
    exam("other birth", "20200101", **ANNA | {"PatientBirthDate": "19600101"}),
    exam("no birth", "20200102", **ANNA | {"PatientBirthDate": None}),
    exam("other site", "20200103", IssuerOfPatientID="SOUTH", **ANNA),
    exam("other case", "20200104", **ANNA | {"PatientID": "a-7"}),
    exam("longer", "20200105", **ANNA | {"PatientID": "A-77"}),
    exam("later", "20250101", **ANNA),
    exam("ultrasound", "20200106", Modality="US", **ANNA),
    SHARED,
    exam("sharing", "20190101", StudyInstanceUID=SHARED[0].StudyInstanceUID),
]
ODD = {
    identifier: exam(f"odd {number}", "20200101", **ANNA | {"PatientID": identifier})
    for number, identifier in enumerate(["A*", "A?7", "A-7\\A-77", "Ü%_7", "0000", ""])
}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with harness.started(tmp_path_factory) as orthanc:
        for datasets in *HERS, *NOT_HERS, *ODD.values():
            orthanc.hold(*datasets)
        yield orthanc


@pytest.fixture
def unit(pacs, tmp_path):
    yield from pacs.supplying(tmp_path)


def arrive(archive, **patient):
    datasets = exam("new", "20240501", 2, **ANNA | patient)
    for dataset in datasets:
        put(archive, dataset, issuer="NORTH")
    return datasets


def test_only_the_same_persons_earlier_endoscopies_come(archive, pacs):
    pacs.meet(unit := with_settings(archive, priors_from="ORTHANC"), issuer="NORTH")
    new = arrive(unit)
    [errand] = run_errands(unit)
    assert stored(unit) == uids(new, *HERS)
    assert errand.remark == (
        "Earlier endoscopies fetched: 3; exams left as perhaps another person's: 4"
    )
    assert len(stored(unit, schema.patients.c.id)) == 1
    assert stored(unit, schema.jobs.c.priority) == [Priority.LIVE] * 2 + [Priority.BACKFILL] * 4
    assert [e.action for e in events(unit) if e.actor == "priors"] == ["query", *["pull"] * 3]

    put(unit, exam("new", "20240501", 3, **ANNA)[2], issuer="NORTH")
    assert all_errands(unit) == [errand]
    unit.database.engine.dispose()


@pytest.mark.parametrize("identifier", ODD)
def test_an_id_is_never_a_pattern_and_a_placeholder_is_no_one(unit, identifier):
    new = arrive(unit, PatientID=identifier)
    assert run_errands(unit)[0].state == "done"
    assert stored(unit) == uids(new, [] if identifier in ("0000", "") else ODD[identifier])


def test_without_a_birth_date_a_shared_id_fetches_nothing(unit):
    new = arrive(unit, PatientBirthDate=None)
    assert (run_errands(unit)[0].state, stored(unit)) == ("done", uids(new))


def test_only_a_live_endoscopy_asks(unit):
    put(with_settings(unit, priors_from=None), exam("setting off", "20240501")[0])
    put(unit, exam("import", "20240501")[0], Priority.BACKFILL)
    put(unit, exam("ultrasound", "20240501", Modality="US")[0])
    [moved] = exam("moved", "20240501")
    prefetch.expect(unit.database, moved.StudyInstanceUID, TESTER, "ORTHANC")
    put(unit, moved)
    assert all_errands(unit) == []


@pytest.mark.parametrize("change", ["correct", "move"])
def test_priors_are_asked_for_again_under_the_right_id(unit, change):
    new = arrive(unit, PatientID="A-8")
    run_errands(unit)
    assert stored(unit) == uids(new)
    filed = exam_of(unit, new[0])
    right = Details(patient_id="A-7", issuer="NORTH", birth_date=ANNA["PatientBirthDate"])
    if change == "correct":
        corrections.correct_patient(unit.database, TESTER, filed.patient_key, right)
    else:
        corrections.move_study(unit.database, TESTER, filed.id, right)
    run_errands(unit)
    assert stored(unit) == uids(new, *HERS)


def test_a_pacs_that_was_down_is_asked_again(unit, pacs):
    register(unit, "ORTHANC", free_port())
    new = arrive(unit)
    [errand] = run_errands(unit)
    assert (errand.state, "cannot be reached" in errand.remark) == ("waiting", True)
    pacs.meet(unit, issuer="NORTH")
    assert (run_errands(unit)[0].state, stored(unit)) == ("done", uids(new, *HERS))


def test_a_pacs_that_hangs_holds_up_neither_intake_nor_other_errands(unit):
    with socket.create_server(("127.0.0.1", 0)) as silent, Runner(unit):
        silent.settimeout(240)
        register(unit, "ORTHANC", silent.getsockname()[1])
        arrive(unit)
        with silent.accept()[0]:
            indexed(unit, *exam("next", "20240502"))
            with unit.database.write() as connection:
                outbox.add(connection, Kind.COMMITMENT, "TOWER", "1", asked_by="TOWER")
            wait_until(lambda: all_errands(unit)[-1].state != "waiting", "the other is tried")
            assert [errand.state for errand in all_errands(unit)[:2]] == ["waiting"] * 2


def test_an_errand_outlives_the_process_that_held_it(archive):
    def add():
        with archive.database.write() as connection:
            return outbox.add(connection, Kind.PRIORS, "PACS", "1", asked_by="test")

    database, first = archive.database, add()
    dead = outbox.claim(database, (), -1)
    assert outbox.claim(database, [dead.lane], 600) is None
    heir = outbox.claim(database, (), 600)
    assert outbox.claim(database, (), 600) is None
    outbox.end(database, dead, outbox.State.DONE, "late")
    assert (all_errands(archive)[0].state, heir.errand.attempts) == ("waiting", 2)
    outbox.end(database, heir, outbox.State.FAILED, "refused")
    assert (write(archive, outbox.retry), add()) == (1, first)
