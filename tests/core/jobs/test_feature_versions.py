"""Changing the model: the old features serve until the new ones are complete."""

import pytest
import sqlalchemy as sa

from harness import tiny_models
from harness.in_process import drain, estimator, indexed, put, status, work
from harness.lesions import read
from harness.objects import image, rendered
from harness.processes import wait_until
from haustra.db.schema import features
from haustra.errors import InvalidInputError, ModelError
from haustra.features.image_files import encode_png
from haustra.jobs import completion, feature_versions, job_queue
from haustra.jobs.feature_versions import VersionState
from haustra.search.engine import search
from haustra.search.parameters import Parameters
from haustra_workers.indexing.models import Models
from haustra_workers.indexing.pipeline import fingerprint

pytestmark = pytest.mark.slow

EVERYTHING = Parameters(scope="all", group="frame")


def models(archive):
    with archive.database.read() as connection:
        return [
            (version.model, version.state) for version in feature_versions.all_versions(connection)
        ]


def test_a_version_serves_only_once_it_has_every_frame(archive):
    query, *_ = indexed(archive, *(image(site, number=site) for site in range(3)))
    before, new = (
        search(archive, query, EVERYTHING),
        feature_versions.start(archive.database, "new", "f"),
    )
    work(archive, job_queue.claim(archive.database, [new.id], 2, 600))
    assert not feature_versions.promote_if_complete(archive.database, new.id)
    assert search(archive, query, EVERYTHING) == before
    assert (status(archive).pending, status(archive).reindex_pending) == (0, 1)

    put(archive, image(3, number=3))
    assert job_queue.claim(archive.database, [1, new.id], 8, -1).version_id == 1
    drain(archive)
    feature_versions.interrupt(archive.database, VersionState.PAUSED)
    assert not feature_versions.promote_if_complete(archive.database, new.id)
    assert feature_versions.start(archive.database, "new", "f") == new
    assert feature_versions.promote_if_complete(archive.database, new.id)
    assert len(search(archive, query, EVERYTHING)) == 3
    while feature_versions.purge(archive.database):
        assert status(archive).frames == 4
    with archive.database.read() as connection:
        assert connection.scalars(sa.select(features.c.version_id)).all() == [new.id] * 4
    archive.index.refresh()
    assert [path.name for path in archive.settings.index_root.glob("*/version-*/")] == ["version-2"]


def test_a_version_that_would_lose_a_frame_does_not_serve(archive):
    indexed(archive, image())
    new = feature_versions.start(archive.database, "new", "f")
    batch = job_queue.claim(archive.database, [new.id], 1, 600)
    with archive.database.write() as connection:
        completion.settle(connection, batch, batch.jobs[0], 0, "It failed")
    assert not feature_versions.promote_if_complete(archive.database, new.id)
    with pytest.raises(InvalidInputError, match="under way"):
        feature_versions.start(archive.database, "third", "g")
    assert feature_versions.interrupt(archive.database, VersionState.RETIRED)
    assert (models(archive), status(archive).frames) == ([("haustra", "serving")], 1)


def test_neither_a_setting_nor_other_weights_change_a_version_in_use(archive):
    first = feature_versions.choose_first_model(archive.database, "dpt")
    feature_versions.bind(archive.database, first, "f")
    assert feature_versions.choose_first_model(archive.database, "haustra").model == "dpt"
    with pytest.raises(ModelError, match="reindex"):
        feature_versions.bind(archive.database, first, "g")


def test_reindex_on_a_running_server(server):
    tiny_models.save_model(folder := server.folder / "model", tiny_models.dpt_config())
    server.store(*(sent := [image(site, number=site) for site in range(3)]))
    server.settle()
    old = server.similar(sent[0], scope="all", group="frame", mode="topology")

    feature_versions.start(server.archive.database, "absent.safetensors", "f")
    wait_until(lambda: "absent" in server.run("status").stdout.split("worker ")[-1], "it shows")
    assert server.similar(sent[0], scope="all", group="frame", mode="topology") == old
    assert "Stopped" in server.run("reindex", "--stop").stdout
    assert "Cancelled" in server.run("reindex", "--cancel").stdout

    assert "Searches now use" in server.run("reindex", "--model", folder, "--wait").stdout
    new = server.similar(sent[0], scope="all", group="frame", mode="topology")
    assert len(new) == 2 and new != old
    answer = server.post("/search", files={"image": encode_png(rendered(1))})
    assert answer.json()["results"][0]["sop_instance_uid"] == sent[1].SOPInstanceUID


def test_frames_of_an_earlier_revision_are_measured_again_while_they_serve(archive):
    query, prior = indexed(archive, image(0, number=0), image(1, number=1))
    earlier = fingerprint(estimator()).replace(f"features{feature_versions.REVISION}", "features1")
    feature_versions.bind(archive.database, read(archive, feature_versions.serving), earlier)
    held = Models(archive)
    for _ in range(2):
        held.follow(read(archive, feature_versions.all_versions))
    assert models(archive) == [("haustra", "serving"), ("haustra", "building")]
    assert held.loaded[1] is held.loaded[2]
    assert (status(archive).pending, status(archive).reindex_pending) == (0, 2)

    put(archive, image(2, number=2))
    work(archive, job_queue.claim(archive.database, [1, 2], 1, 600))
    assert (len(search(archive, query, EVERYTHING)), status(archive).reindex_pending) == (2, 3)
    drain(archive)
    assert feature_versions.promote_if_complete(archive.database, 2)
    held.follow(read(archive, feature_versions.all_versions))
    assert [v.fingerprint for v in read(archive, feature_versions.all_versions)] == [
        fingerprint(estimator())
    ]
    assert len(search(archive, prior, EVERYTHING)) == 2
