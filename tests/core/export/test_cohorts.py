"""What an order must not let in: ignored filters, and frames that may be an opted-out patient's."""

import pytest
from click.testing import CliRunner

from harness.clinic import mark
from harness.export_unit import API, Unit
from harness.exporting import embedded_only, fill, work_next
from harness.objects import image
from haustra.export.cohort import Cohort
from haustra_server.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def unit(archive):
    return Unit(archive)


def count(client, **cohort):
    return client.post(f"{API}/exports/count", json={"cohort": cohort})


def command(unit, *options):
    arguments = "export", "--project", "p", "--count", *options
    return CliRunner().invoke(
        main, arguments, env={"HAUSTRA_DATA": str(unit.archive.settings.data)}
    )


@embedded_only
def test_no_false_zero_or_empty_filter_is_ignored(unit):
    mark(unit.archive, unit.zed, histology="adenoma")
    for field in set(Cohort.model_fields) - {"include_unidentified"}:
        for value in False, 0, 0.0, "0", "", " ", [], {}:
            answer = count(unit.admin, **{field: value})
            assert answer.status_code >= 400 or answer.json["frames"] < 3, (field, value)
            assert answer.status_code < 500
    assert [count(unit.admin, lesion=one).json["frames"] for one in (True, False)] == [1, 2]
    assert count(unit.admin, lesion=False, histology="adenoma").status_code == 400

    for options, frames in ((), 3), (["--lesion"], 1), (["--no-lesion"], 2):
        assert f"Cohort: {frames} frames" in command(unit, *options).stdout
    assert "histology" in command(unit, "--histology", "").stderr
    form = {"lesion": "false", "histology": "", "device": " "}
    assert "2 frames" in unit.researcher.post("/exports/count", data=form).text


def test_frames_of_no_identifiable_patient_stay_out_once_anyone_has_opted_out(unit):
    fill(unit.archive, image(3, "blank", PatientID=""), image(4, "vague", PatientID="Unknown"))
    assert unit.count() == 5
    unasked = unit.finished()
    order = {"cohort": {"include_unidentified": True}}
    asked = unit.admin.post(f"{API}/exports", json=order).location
    work_next(unit.archive)

    assert unit.opt_out("NOT-HERE-1")["exports_withdrawn"] == 1
    assert unit.state(unasked) == "withdrawn"
    export = unit.admin.get(asked).json
    assert (export["state"], export["exported"]) == ("done", 5)
    assert "no identifiable patient" in export["cohort"]
    assert [count(unit.researcher).json[name] for name in ("frames", "unidentified")] == [3, 2]
    assert len(unit.manifest(unit.finished())) == 3
    assert count(unit.admin).json["frames"] == 3
    assert count(unit.admin, include_unidentified=True).json["frames"] == 5
    assert count(unit.researcher, include_unidentified=True).status_code == 403


@embedded_only
def test_the_command_and_the_viewer_tell_of_them_and_can_ask_for_them(unit):
    fill(unit.archive, image(3, "blank", PatientID=""))
    unit.opt_out("NOT-HERE-1")
    told = command(unit)
    assert "Cohort: 3 frames" in told.stdout and "1 more frames have no identifiable" in told.stderr
    assert "Cohort: 4 frames" in command(unit, "--include-unidentified").stdout
    assert "1 frame of no identifiable" in unit.admin.post("/exports/count").text
    ticked = {"include_unidentified": "true"}
    assert "4 frames" in unit.admin.post("/exports/count", data=ticked).text
    offered = [
        "include_unidentified" in one.get("/exports").text for one in (unit.admin, unit.researcher)
    ]
    assert offered == [True, False]
