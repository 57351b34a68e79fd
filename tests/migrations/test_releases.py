"""A change to the schema or to a stored format that fails this needs a migration."""

import json
import tarfile
from importlib.metadata import version
from io import BytesIO

import pytest
from pydicom import dcmread

from harness.lesions import read
from harness.records import all_rows, findings, haustra
from harness.releases import BUNDLES
from harness.web import app_with
from haustra import accounts
from haustra.catalog.lookup import FrameKey
from haustra.lesions import verdicts
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive


def test_this_release_has_a_small_archive():
    assert f"{version('haustra')}.tar.xz" in [bundle.name for bundle in BUNDLES]
    assert all(bundle.stat().st_size < 1_000_000 for bundle in BUNDLES)


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda bundle: bundle.name)
def test_a_release_opens_whole(bundle, urls, tmp_path):
    """When embedded, its data folder is opened where it lies. A cluster restores its backup."""
    with tarfile.open(bundle) as packed:
        packed.extractall(tmp_path, filter="data")
    facts = json.loads((tmp_path / "facts.json").read_text())
    (tmp_path / "data").chmod(0o700)
    settings = Settings(data=tmp_path / "data")
    if cluster := urls():
        settings = Settings(data=tmp_path / "restored", index_dir=tmp_path / "index", **cluster)
        haustra(settings, "restore", tmp_path / "backup")
        facts["rows"]["audit_events"] += 1
    archive = open_archive(settings)

    assert {name: len(rows) for name, rows in all_rows(archive).items() if rows} == facts["rows"]
    assert findings(archive) == {}
    assert accounts.log_in(archive, "doctor", facts["password"], "127.0.0.1")
    [[verdict]] = read(archive, verdicts.of_pairs, [tuple(map(FrameKey, facts["pair"]))])
    assert (verdict.judgement, verdict.actor) == ("same-lesion", "doctor")
    client = app_with(archive).test_client()

    def get(path):
        return client.get(f"/api/v1{path}", headers={"Authorization": f"Bearer {facts['token']}"})

    [prior] = get(f"/instances/{facts['query']}/frames/1/similar?scope=patient").json["results"]
    assert prior["sop_instance_uid"] == facts["prior"]
    assert "Tubular adenoma" in get("/lesions").text
    assert get(f"/instances/{facts['prior']}/frames/1/depth.png").status_code == 200
    file = get(f"/instances/{facts['prior']}/file").data
    assert dcmread(BytesIO(file)).PatientID == facts["patient_id"]
    archive.database.engine.dispose()
