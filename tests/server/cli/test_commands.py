"""The commands that need no running server."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from harness.in_process import drain
from harness.objects import image, rendered, saved
from haustra.archive import Archive
from haustra.catalog import lookup
from haustra.features.image_files import encode_jpeg, encode_png
from haustra.settings import Settings
from haustra_server.cli import main


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, input=None, **variables):
        variables = {"HAUSTRA_DATA": str(tmp_path / "data"), **variables}
        arguments = list(map(str, arguments))
        return CliRunner().invoke(main, arguments, input, variables, catch_exceptions=False)

    return invoke


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "in"
    [dicom] = saved(root / "tower", image(0, PatientID="7A", StudyDate="20200101"))
    dicom.rename(dicom.with_name("IM0001"))
    (root / "stills [b]").mkdir()
    (root / "stills [b]" / "frame 12.JPG").write_bytes(encode_jpeg(rendered(0, 1)))
    (root / "stills [b]" / "Größe 3.png").write_bytes(encode_png(rendered(1)))
    for ignored in "notes.txt", "._frame.jpg", "tower/DICOMDIR":
        (root / ignored).write_text("no picture")
    return root


@pytest.mark.slow
def test_import_then_search(run, folder, tmp_path):
    exam = ["--patient-id", "7A", "--date", "2024-05-06 09:30"]
    assert run("import", folder, *exam).stdout.startswith(
        "3 stored, 0 duplicate, 0 conflict, 1 skipped"
    )
    (folder / "stills [b]" / "frame 1.png").write_bytes(encode_png(rendered(2)))
    assert run("import", folder, *exam).stdout.startswith("1 stored, 3 duplicate")

    drain(archive := Archive(Settings(data=tmp_path / "data")))
    with archive.database.read() as connection:
        later, earlier = lookup.list_studies(connection, limit=9)
        stills = lookup.list_instances(connection, study_id=later.id, limit=9)
        [prior] = lookup.list_instances(connection, study_id=earlier.id, limit=9)
    assert [still.instance_number for still in stills] == [1, 3, 12]
    table = run("search", stills[2].sop_instance_uid, "--scope", "patient", "-k", 1).stdout
    assert prior.sop_instance_uid in table.splitlines()[1]
    assert "No frame" in run("search", prior.sop_instance_uid).stdout
    assert "No worker" in run("search", folder / "stills [b]" / "frame 1.png").stderr


def test_import_names_each_refused_file_and_goes_on(run, folder):
    (folder / "cut.jpg").write_bytes(encode_jpeg(rendered(0))[:900])
    (folder / "empty.dcm").touch()
    result = run("import", folder)
    assert (result.exit_code, result.stdout.split(", ")[0]) == (1, "3 stored")
    assert "cut.jpg: The picture is damaged" in result.stderr
    assert "empty.dcm: The file lacks the preamble" in result.stderr


def test_tokens_users_and_peers(run):
    token = run("token", "create", "reports", "--role", "clinician").stdout
    assert token.startswith("hst_") and len(token.split()) == 1
    assert "reports" in run("token", "list").stdout
    run("user", "add", "doctor", "--role", "admin", input="twelve letters\n" * 2)
    assert "last admin" in run("user", "change", "doctor", "--days", 0).stderr
    run("user", "add", "chief", "--role", "admin", input="twelve letters\n" * 2)
    run("user", "change", "doctor", "--role", "clinician", "--days", 0)
    assert run("user", "list").stdout.split()[-4:] == ["doctor", "clinician", "password", "expired"]
    assert "admin to clinician" in run("audit", "--action", "account", "--limit", 1).stdout
    assert "added user chief" in run("audit", "--csv", "--since", "2020-01-01").stdout
    run("peer", "add", "ROOM 1", "--host", "localhost", "--port", 104, "--allow", "Store, query")
    assert "query,store" in run("peer", "list").stdout
    assert "peer ROOM 1 at localhost: query,store" in run("audit", "--limit", 2).stdout
    for command in (
        ("token", "revoke", "reports"),
        ("user", "remove", "doctor"),
        ("peer", "remove", "ROOM 1"),
    ):
        assert [run(*command).exit_code for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"HAUSTRA_HTTP_PORT": "web"}, "http_port"),
        ({"HAUSTRA_DATABASE_URL": "postgresql://u:secret@localhost/x"}, "both"),
        ({"HAUSTRA_DATA": "/dev/null/data"}, "Not a directory"),
    ],
)
def test_a_wrong_setting_is_named(run, variables, cause):
    result = run("status", **variables)
    assert result.exit_code == 1 and cause in result.stderr and "secret" not in result.stderr


def test_the_listener_and_the_web_server_never_load_torch():
    program = (
        "import sys, haustra_server.web_app, haustra_server.dimse.listener;"
        "import haustra_server.cli.serving;"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_day_without_a_time_gets_none(run, folder, tmp_path):
    run("import", folder / "stills [b]", "--date", "2024-05-06")
    with Archive(Settings(data=tmp_path / "data")).database.read() as connection:
        [exam] = lookup.list_studies(connection, limit=9)
    assert (exam.study_date, exam.study_time) == ("20240506", "")
