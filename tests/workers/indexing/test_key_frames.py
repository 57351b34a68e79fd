"""Of a clip, the sharp and distinct frames are indexed, and nothing waits for it."""

import shutil

import numpy as np
import pytest
import sqlalchemy as sa
from pydicom.encaps import encapsulate

from harness.in_process import drain, put, status, work
from harness.objects import image, multi_frame, rendered
from harness.videos import SCENE, SHARP, blurred, encode, number_on, scene_frames, scenes, video
from harness.web import bearer
from haustra import lesions
from haustra.catalog import clips, lookup, viewer_queries
from haustra.catalog.lookup import FrameKey
from haustra.db.schema import features
from haustra.features.image_files import decode_picture, encode_jpeg
from haustra.jobs import feature_versions, job_queue
from haustra.jobs.job_queue import Priority
from haustra.lesions import Findings, LesionFrame, verdicts
from haustra.lesions.verdicts import Judgement
from haustra_dicom.video import pool
from haustra_server.web_app import create_app
from haustra_workers.indexing import batch, key_frames

pytestmark = pytest.mark.slow


def indexed(archive, instance_id=1):
    wanted = sa.select(features.c.number).filter_by(instance_id=instance_id)
    with archive.database.read() as connection:
        return sorted(connection.scalars(wanted.where(features.c.version_id == lookup.SERVING)))


def instance(archive, instance_id=1):
    with archive.database.read() as connection:
        return lookup.find_frame(connection, FrameKey(instance_id))


def sharp_scenes(numbers):
    """The scene of each frame, from 0, or None for one that is out of focus."""
    return [(n - 1) // SCENE if (n - 1) % SCENE + 1 in SHARP else None for n in numbers]


def claim(archive, lease_seconds=600):
    return job_queue.claim(archive.database, [1], 8, lease_seconds)


def as_jpeg_clip(frames):
    clip = image(NumberOfFrames=len(frames), FrameTime=40)
    clip.PixelData = encapsulate([*map(encode_jpeg, frames)], has_bot=False)
    return clip


@pytest.mark.parametrize(
    "make",
    [
        lambda: video(scenes((0, 1, 0, 2)), 4 * SCENE),
        lambda: video(scenes((0, 1, 0, 2), "mpeg2video", "vob"), 1, "mpeg2video", fragment=2048),
        lambda: as_jpeg_clip(scene_frames((0, 1, 0, 2))),
    ],
    ids=["h264", "miscounted-mpeg2", "jpeg"],
)
def test_each_view_gets_one_sharp_key_frame(embedded, make):
    put(embedded, make())
    drain(embedded)
    assert sharp_scenes(indexed(embedded)) in ([0, 1, 3], [1, 2, 3])
    assert (status(embedded).pending, status(embedded).failed) == (0, 0)
    assert instance(embedded).frame_count == 4 * SCENE


def test_a_clip_with_no_good_frame_keeps_its_best(embedded):
    put(embedded, video(encode([blurred(rendered(0), sigma) for sigma in (9, 9, 5, 9)]), 4))
    drain(embedded)
    assert indexed(embedded) == [3]


def test_a_short_object_keeps_every_frame(embedded):
    put(embedded, multi_frame([rendered(0), rendered(0), blurred(rendered(0))]))
    drain(embedded)
    assert indexed(embedded) == [1, 2, 3]


class Endless:
    """A video in which no two frames are alike."""

    count, rate = 2240, 25

    def __init__(self):
        self.decoded = []

    def start_from(self, number):
        return number + (8 - number) % 25

    def rgb(self, number, height):
        self.decoded.append(number)
        return np.random.default_rng(number).integers(60, 200, (100, 100, 3), np.uint8)


def test_a_long_video_is_sampled_where_decoding_is_cheap(monkeypatch):
    monkeypatch.setattr(key_frames, "MOST", 30)
    frames, choice = Endless(), key_frames.KeyFrameProgress()
    while choice.next <= frames.count:
        choice.advance(frames)
    assert frames.decoded == [*range(8, 2250, 25)]
    assert 20 <= len(choice.finish()) <= 30


def test_the_choice_is_the_same_wherever_it_pauses_and_whoever_dies(archive, monkeypatch):
    for exam in "one", "other":
        put(archive, video(scenes((0, 1)), 2 * SCENE, exam=exam))
        turns = 0
        while exam == "other" and (taken := claim(archive, -1)):
            turns += 1
            if turns % 20:
                work(archive, taken)
            else:
                for open_video in list(pool._idle):
                    pool._close(open_video)
                shutil.rmtree(archive.settings.data / "thumbnails", ignore_errors=True)
                monkeypatch.setattr(batch, "CLIP_SECONDS", 600)
        drain(archive)
        monkeypatch.setattr(batch, "CLIP_SECONDS", 0)
    assert turns > 20
    assert indexed(archive, 2) == indexed(archive, 1)
    assert sharp_scenes(indexed(archive)) == [0, 1]


@pytest.mark.parametrize("priority", [Priority.LIVE, Priority.BACKFILL])
def test_a_still_waits_for_one_turn_at_most(embedded, monkeypatch, priority):
    monkeypatch.setattr(batch, "CLIP_SECONDS", 0)
    for exam in "one", "two", "three":
        put(embedded, video(scenes((0, 1)), 2 * SCENE, exam=exam), priority)
    for _ in range(4):
        work(embedded, claim(embedded))
    put(embedded, image(), priority)
    assert [job.instance_id for job in claim(embedded).jobs] == [4]
    assert (status(embedded).pending, status(embedded).frames) == (4, 0)


def test_a_damaged_video_is_indexed_and_shown_as_failed(archive):
    data = scenes(container="mpegts")
    put(archive, video(data[: len(data) * 3 // 4], 3 * SCENE))
    for _ in range(2):
        drain(archive)
        assert sharp_scenes(indexed(archive))[:2] == [0, 1]
        assert (status(archive).pending, status(archive).failed) == (0, 1)
        with archive.database.write() as connection:
            assert viewer_queries.filmstrip_objects(connection, 1)[0].waiting == []
            reason = lookup.find_frame(connection, FrameKey(1)).error
            job_queue.retry_failed(connection)
        assert "is damaged" in reason or "ends after frame" in reason


def test_what_is_no_video_fails_with_its_reason_and_a_resend_mends_it(embedded):
    sent = video(scenes((0, 1)), 2 * SCENE)
    put(embedded, sent)
    stored = embedded.files.path(instance(embedded).sha256)
    stored.write_bytes(stored.read_bytes()[:-2000])
    drain(embedded)
    assert "cut short before its index" in instance(embedded).error
    put(embedded, sent)
    drain(embedded)
    assert (sharp_scenes(indexed(embedded)), status(embedded).failed) == ([0, 1], 0)


def test_marked_frames_are_indexed_and_outlive_a_reindex(archive):
    clip = video(scenes((0, 1)), 2 * SCENE)
    put(archive, clip)

    def mark(number):
        with archive.database.write() as connection:
            frames = [LesionFrame(clip.SOPInstanceUID, number)]
            lesions.create_lesion(connection, 1, Findings(), frames)

    mark(2)
    drain(archive)
    _, first, second = indexed(archive)
    mark(20)
    held = claim(archive)
    mark(3)
    work(archive, held)
    drain(archive)
    assert indexed(archive) == [2, 3, first, 20, second]
    pair = FrameKey(1, first), FrameKey(1, second)
    with archive.database.write() as connection:
        verdicts.record(connection, *pair, Judgement.WRONG_MATCH, "doctor")

    new = feature_versions.start(archive.database, "other", "other weights")
    assert job_queue.claim(archive.database, [new.id], 8, -1).jobs[0].key_frame_progress is None
    drain(archive)
    assert feature_versions.promote_if_complete(archive.database, new.id)
    with archive.database.read() as connection:
        assert indexed(archive) == clips.key_frames(connection, 1) == [2, 3, first, 20, second]
        assert all(verdicts.of_pairs(connection, [pair]))


def test_the_api_gives_any_frame_and_searches_with_key_frames(embedded):
    clip, still = video(scenes((0, 1)), 2 * SCENE), image(1, "other")
    for dataset in clip, still:
        put(embedded, dataset)
    drain(embedded)
    client, token, key = create_app(embedded).test_client(), bearer(embedded), indexed(embedded)[1]

    def get(dataset, path):
        return client.get(
            f"/api/v1/instances/{dataset.SOPInstanceUID}/frames/{path}", headers=token
        )

    assert get(still, "1/similar?scope=all").json["results"][0]["frame_number"] == key
    assert get(clip, f"{key}/depth.png").status_code == 200
    assert number_on(decode_picture(get(clip, "47/image.png").data)) == 47
    assert get(clip, "49/image.png").status_code == 404
    for path in "47/similar", "47/depth.png":
        assert get(clip, path).status_code == 409
        assert get(clip, path).json["detail"].endswith(f"The nearest is frame {key}")
    [kept] = (embedded.settings.data / "thumbnails").glob("*/*")
    assert kept.name.startswith(instance(embedded).sha256)
    deleted = client.delete("/api/v1/exams/1?objects=1", headers=token)
    assert deleted.status_code == 200, deleted.text
    assert not kept.exists()
