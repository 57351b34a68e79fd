import shutil
import socket
import time

import numpy as np
import pytest
from click.testing import CliRunner
from huggingface_hub import constants, snapshot_download

from harness import tiny_models
from haustra.errors import ModelError
from haustra.settings import Settings
from haustra_server.cli.models import models
from haustra_workers.depth import hub, load_estimator

pytestmark = pytest.mark.slow

COMMIT = "0123456789" * 4


@pytest.fixture
def go_offline(monkeypatch, tmp_path):
    """Become a machine with an empty Hugging Face cache and no network. Gives its attempts."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("Network is unreachable")

    def go():
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
        monkeypatch.setattr(socket.socket, "connect", refuse)
        return attempts

    return go


def test_a_fetched_folder_serves_a_machine_with_no_network(tmp_path, go_offline):
    result = CliRunner().invoke(
        models, ["fetch", str(tmp_path / "here")], obj=Settings(depth_model="haustra")
    )
    assert result.exit_code == 0, result.output
    carried = (tmp_path / "here").rename(tmp_path / "there")
    assert not any(path.is_symlink() for path in carried.rglob("*"))
    fingerprint = load_estimator("haustra").fingerprint

    attempts = go_offline()
    estimator = load_estimator("haustra", carried)
    views = np.random.default_rng(0).integers(0, 256, (1, estimator.size, estimator.size, 3), "u1")
    assert np.ptp(estimator.estimate(views).depth) > 0
    assert estimator.fingerprint == fingerprint
    assert attempts == []


@pytest.mark.parametrize("name", ["unit/tiny", f"unit/tiny@{COMMIT}"])
def test_a_model_in_the_cache_loads_without_asking_the_hub(tmp_path, go_offline, name):
    attempts = go_offline()
    repository = tmp_path / "cache/models--unit--tiny"
    tiny_models.save_model(repository / "snapshots" / COMMIT, tiny_models.dpt_config())
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    assert load_estimator(name).fingerprint == load_estimator(name, tmp_path / "own").fingerprint
    assert attempts == []


@pytest.mark.parametrize("own_folder", [False, True])
def test_a_missing_model_says_how_to_bring_it(tmp_path, monkeypatch, go_offline, own_folder):
    go_offline()
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The Hub's client waits between tries.
    # The second try shows that the first left nothing that passes for a model.
    for _ in range(2):
        with pytest.raises(ModelError, match=r"Intel/dpt-large.*(?s:.)*haustra models fetch"):
            load_estimator("dpt", tmp_path / "models" if own_folder else None)


@pytest.mark.parametrize("place", ["cache", "cache, then own folder", "own folder"])
@pytest.mark.parametrize("lacking", ["preprocessor_config.json", "config.json", "model-00002*"])
def test_a_model_that_is_partly_there_is_completed(
    tmp_path, monkeypatch, go_offline, place, lacking
):
    go_offline()
    published, asked = tmp_path / "hub", []
    tiny = tiny_models.save_model(published, tiny_models.dpt_config())
    (published / "model.safetensors").unlink()
    tiny.save_pretrained(published, max_shard_size=4 * tiny.num_parameters() // 2)
    repository, own = tmp_path / "cache/models--unit--tiny", tmp_path / "own"
    part = own / "unit--tiny@main" if place == "own folder" else repository / "snapshots" / COMMIT
    shutil.copytree(published, part, ignore=shutil.ignore_patterns(lacking))
    assert len(hub.model_files(part)) == len(hub.model_files(published)) - 1
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)

    def from_hub(name, **options):
        if options.get("local_files_only"):
            return snapshot_download(name, **options)
        asked.append(options["revision"])
        return shutil.copytree(published, part, dirs_exist_ok=True)

    monkeypatch.setattr(hub, "snapshot_download", from_hub)
    for _ in range(2):
        found = hub.model_folder(hub.HubModel("unit/tiny"), None if place == "cache" else own)
        assert [f.name for f in hub.model_files(found)] == [
            f.name for f in hub.model_files(published)
        ]
    assert asked == ["main" if place == "own folder" else COMMIT]
