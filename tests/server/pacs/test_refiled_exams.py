"""An exam that Orthanc has since filed under another patient, with the same UIDs."""

import pytest

from harness import pacs as harness
from harness.in_process import put, status
from harness.pacs import command, exam, run_errands, stored, with_settings
from harness.records import ANNA, BRUNO, rejection_note
from harness.web import TESTER, app_with, bearer
from haustra.db import schema
from haustra.jobs.job_queue import Priority
from haustra.lifecycle import corrections, uid_conflicts
from haustra.lifecycle.patient_details import Details

pytestmark = pytest.mark.slow

IN_REVIEW = "Also filed here under another patient"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with harness.started(tmp_path_factory) as started:
        yield started


@pytest.fixture
def pacs(orthanc):
    """Holds an exam of Anna's, and nothing else."""
    for patient in orthanc.ask("GET", "/patients").json():
        orthanc.ask("DELETE", f"/patients/{patient}")
    orthanc.hold(*exam("old", "20200101", 2, **ANNA))
    return orthanc


@pytest.fixture
def unit(pacs, tmp_path):
    yield from pacs.supplying(tmp_path)


def refile(pacs, keep_source=False):
    [study] = pacs.ask("GET", "/studies").json()
    pacs.hold(*exam("old", "20200101", 2, **BRUNO))
    if not keep_source:
        pacs.ask("DELETE", f"/studies/{study}")


def pull(archive, status=0):
    said = command(archive, "pull", "ORTHANC", "--from", 2020, "--to", 2020)
    assert said.exit_code == status, said.output
    return " ".join(said.output.split())


@pytest.mark.parametrize("keep_source", [False, True])
def test_a_pull_takes_it_to_the_review(unit, pacs, keep_source):
    pull(unit)
    refile(pacs, keep_source)
    for _ in range(2):
        said = pull(unit)
        assert "Already here 0 0" in said and IN_REVIEW in said
        assert (status(unit).instances, status(unit).conflicts) == (4, 2)
    assert "Fetched 0 0" in said
    review = app_with(unit).test_client().get("/review", headers=bearer(unit)).text
    assert "Quillfeather" in review and "Oakhollow" in review

    if not keep_source:
        for instance_id in 1, 2:
            uid_conflicts.discard(unit, TESTER, instance_id)
        assert "Already here 1 2" in (said := pull(unit)) and IN_REVIEW not in said


def test_the_right_patients_priors_take_it_to_the_review(archive, pacs):
    pacs.meet(unit := with_settings(archive, priors_from="ORTHANC"), issuer="NORTH")
    for dataset in exam("old", "20200101", 2, **ANNA):
        put(unit, dataset, Priority.BACKFILL, issuer="NORTH")
    refile(pacs)
    put(unit, exam("new", "20240501", **BRUNO)[0], issuer="NORTH")
    [errand] = run_errands(unit)
    assert (errand.state, status(unit).conflicts) == ("done", 2)
    assert "Review" in errand.remark and "already here" not in errand.remark
    unit.database.engine.dispose()


def test_one_that_an_admin_has_moved_here_is_already_here_under_either_name(unit, pacs):
    pull(unit)
    bruno = Details(patient_id=BRUNO["PatientID"], issuer="NORTH")
    corrections.move_study(unit.database, TESTER, 1, bruno)
    assert "Already here 1 2" in pull(unit)
    refile(pacs)
    assert "Already here 1 2" in pull(unit) and status(unit).conflicts == 0


def test_one_that_was_rejected_under_the_wrong_patient_comes_under_the_right_one(unit, pacs):
    pull(unit)
    put(unit, rejection_note(*exam("old", "20200101", 2, **ANNA), code="113038"), issuer="NORTH")
    refile(pacs)
    assert "Fetched 1 2" in pull(unit) and len(stored(unit)) == 2


def test_a_list_that_the_files_contradict_is_reported(unit):
    """As with a PACS that refiles an exam in its database, and sends the files as they came."""
    pull(unit)
    with unit.database.write() as connection:
        connection.execute(schema.patients.update().values(identifier="ANOTHER"))
    assert "lists this exam under another patient" in pull(unit, status=1)
