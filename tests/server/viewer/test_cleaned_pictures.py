"""Another patient's frame is shown only as the cleaner leaves it, and a face not at all."""

import re
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from matplotlib import cbook
from PIL import Image

from harness import exporting, planting
from harness.clinic import stored
from harness.in_process import drain, indexed, put, status
from harness.objects import image, rendered
from harness.processes import wait_until
from harness.records import haustra
from harness.web import TESTER, bearer
from harness.worker import working
from haustra import synthetic
from haustra.accounts import Role
from haustra.catalog.headers import FrameRef, StudyRef
from haustra.catalog.lookup import FrameKey
from haustra.cleaning import scheduling, store
from haustra.cleaning.findings import HeldBack
from haustra.db.schema import cleanings, features, jobs
from haustra.features.image_files import decode_picture, encode_png
from haustra.jobs import feature_versions, job_queue
from haustra.jobs.job_queue import MAX_ATTEMPTS, Priority
from haustra.lifecycle import deletion
from haustra.ops.verify.verification import verify
from haustra.search.engine import search
from haustra.search.parameters import Mode, parse_parameters
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.web_app import create_app
from haustra_workers.cleaning import idle_cleaning
from haustra_workers.cleaning.cleaner import Cleaner, Networks

pytestmark = pytest.mark.slow

LINES = "OKAFOR, Philippa", "ID 48213907", "23/06/1947"
OVERLAY = planting.Overlay(LINES, "DejaVuSans", 0.04, "green", 1.4, (0.3, 0.4))


def on_tower(rgb):
    frame, tissue = synthetic.tower_frame(rgb, 1, LINES, 480, 300)
    return planting.Canvas(frame, tissue, np.zeros_like(tissue))


def written(site):
    return planting.planted(on_tower(rendered(site)), OVERLAY)


def face():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return on_tower(np.asarray(Image.open(file))[130:330, 165:365]).rgb


def still(rgb, patient, date="20200101", **elements):
    """The only frame of an exam, stored without loss."""
    elements |= {"PatientID": f"MRN-{patient}", "StudyDate": date}
    return image(encode_png(rgb), f"{patient} {date}", **elements)


def client_of(archive, role=Role.CLINICIAN):
    client = create_app(archive).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = bearer(archive, role)["Authorization"]
    return client


def cleaned(client, dataset):
    return client.get(f"/api/v1/instances/{dataset.SOPInstanceUID}/frames/1/cleaned.png")


def shown(client, dataset):
    return decode_picture(cleaned(client, dataset).data).any(axis=2)


def frame_of(archive, dataset):
    return FrameKey(stored(archive, dataset).id)


def rows(archive, *columns):
    with archive.database.read() as connection:
        return connection.execute(sa.select(*columns)).all()


def clean_now(archive, *datasets):
    scheduling.request(archive, [frame_of(archive, dataset) for dataset in datasets])
    drain(archive)


@pytest.fixture
def examined(monkeypatch):
    """Grows by one with each frame that the networks are shown."""
    calls, examine = [], Networks.examine
    monkeypatch.setattr(Networks, "examine", lambda *args: calls.append(1) or examine(*args))
    return calls


def test_a_frame_is_cleaned_on_demand_and_then_needs_no_worker(archive):
    canvas, client = written(1), client_of(archive)
    put(archive, dataset := still(canvas.rgb, "a"))
    assert cleaned(client, dataset).status_code == 409
    drain(archive)
    refusal = cleaned(client, dataset)
    assert refusal.status_code == 503 and "No worker" in refusal.json["detail"]
    assert (status(archive).pending, status(archive).failed) == (0, 0)
    assert cleaned(client_of(archive, Role.RESEARCHER), dataset).status_code == 403
    assert cleaned(client, image(exam="unknown")).status_code == 404

    with working(archive):
        first = cleaned(client, dataset).data
    assert cleaned(client, dataset).data == first
    rgb = decode_picture(first)
    mask = rgb.any(axis=2)
    assert np.array_equal(rgb[mask], canvas.rgb[mask])
    assert not mask[canvas.glyphs | ~canvas.tissue].any()
    assert mask[canvas.tissue].mean() > 0.7

    sheet = client.get(f"/frames/{stored(archive, dataset).id}-1/blanked").json
    x, y, width, height = sheet["box"]
    in_compare = decode_picture(client.get(sheet["image"]).data)
    assert np.array_equal(in_compare, rgb[y : y + height, x : x + width])

    deletion.delete_study(archive, TESTER, stored(archive, dataset).exam_id)
    assert not rows(archive, cleanings.c.id)


def test_a_frame_without_a_border_gets_a_picture(embedded):
    indexed(embedded, dataset := still(rendered(1, size=384)[64:-64, 64:-64], "a"))
    clean_now(embedded, dataset)
    assert shown(client_of(embedded), dataset).mean() > 0.9


def test_a_changed_cleaner_cleans_again(embedded, examined):
    indexed(embedded, dataset := still(written(1).rgb, "a"))
    clean_now(embedded, dataset)
    clean_now(embedded, dataset)
    assert len(examined) == 1
    with embedded.database.write() as connection:
        connection.execute(cleanings.update().values(revision=cleanings.c.revision - 1))
    assert cleaned(client_of(embedded), dataset).status_code == 503
    drain(embedded)
    assert cleaned(client_of(embedded), dataset).status_code == 200
    assert len(examined) == 2 and len(rows(embedded, cleanings.c.id)) == 1


def lone_and_witnesses(archive):
    """A frame that shows nothing where its tower writes, and three other patients' that do."""
    lone = still(on_tower(rendered(1)).rgb, "lone", Manufacturer="Tower")
    others = [still(written(site).rgb, site, Manufacturer="Tower") for site in (1, 2, 3)]
    indexed(archive, lone, *others)
    return lone, written(1).glyphs


def test_the_archives_layout_protects_a_lone_frame_of_that_device_only(archive):
    lone, glyphs = lone_and_witnesses(archive)
    indexed(archive, apart := still(on_tower(rendered(1)).rgb, "apart", Manufacturer="Other"))
    client = client_of(archive)
    clean_now(archive, lone)
    assert card(client, archive, lone).status_code == 503, "it waits for the layout's frames"
    with working(archive):
        assert not shown(client, lone)[glyphs].any()
        assert shown(client, apart)[glyphs].all()


def card(client, archive, dataset):
    return client.get(f"/frames/{stored(archive, dataset).id}-1/tissue.jpg")


def test_a_card_is_drawn_again_once_later_frames_show_where_its_tower_writes(embedded):
    indexed(embedded, lone := still(on_tower(rendered(1)).rgb, "lone"))
    clean_now(embedded, lone)
    client = client_of(embedded)
    before = decode_picture(card(client, embedded, lone).data)
    indexed(embedded, *(later := [still(written(site).rgb, site) for site in (2, 3)]))
    clean_now(embedded, *later)
    assert decode_picture(card(client, embedded, lone).data).sum() < before.sum()
    assert len(list((embedded.settings.data / "thumbnails").rglob("*.jpg"))) == 1


def test_the_cards_of_a_panel_are_the_sample_of_their_layout(archive, monkeypatch):
    monkeypatch.setattr(store, "ENOUGH_POOLED", 2)
    indexed(archive, *(datasets := [image(number=number) for number in range(4)]))
    datasets.sort(key=lambda dataset: stored(archive, dataset).sha256)
    cards = [frame_of(archive, dataset) for dataset in datasets[2:]]
    scheduling.request(archive, cards)
    with archive.database.read() as connection:
        assert store.witnesses(connection, cards[0], of_study=False) == sorted(cards)


def test_an_export_uses_the_archives_layout_and_its_kept_findings(embedded, tmp_path, examined):
    _, glyphs = lone_and_witnesses(embedded)
    indexed(
        embedded, lone := still(on_tower(rendered(4)).rgb, "x", "20240101", Manufacturer="Tower")
    )
    for name in "first", "again":
        [row] = exporting.write(embedded, tmp_path / name, Cleaner, date_from="2024")
        assert len(examined) == 5
    served = decode_picture(cleaned(client_of(embedded), lone).data)
    exported = decode_picture((tmp_path / "again" / row["image"]).read_bytes())
    assert exported.sum() == served.sum() > 0
    assert not served[glyphs].any()


def test_a_held_back_frame_can_be_restored_without_its_writing(embedded):
    indexed(embedded, dataset := still((canvas := written(1)).rgb, "a"))
    clean_now(embedded, dataset)
    with embedded.database.write() as connection:
        connection.execute(cleanings.update().values(held_back="NOT_MUCOSA"))
        pooled = store.read(connection, frame_of(embedded, dataset))
    assert pooled.clean(canvas.rgb).name == "NOT_MUCOSA"
    restored = pooled.clean(canvas.rgb, restored=True)
    assert restored.kept > 0.7
    assert not restored.mask[canvas.glyphs[pooled.findings.field.window]].any()
    assert not shown(client_of(embedded), dataset).any()


def found_from(archive, subject, **options):
    asked = parse_parameters({"scope": "all", "quality": "any", "k": 50, **options})
    return {result.sop_instance_uid for result in search(archive, subject, asked)}


def test_a_view_outside_the_body_is_a_result_for_its_own_patient_alone(archive):
    theirs, own = still(face(), "a"), still(face(), "a", "20210101")
    stranger, mucosa = still(face(), "b", "20210101"), still(on_tower(rendered(1)).rgb, "c")
    indexed(archive, theirs, own, stranger, mucosa)
    uid = theirs.SOPInstanceUID
    for mode in Mode.COMBINED, Mode.TOPOLOGY, Mode.DUPLICATE, Mode.ZOOM:
        assert uid in found_from(archive, FrameRef(own.SOPInstanceUID), mode=mode)
        assert uid not in found_from(archive, FrameRef(stranger.SOPInstanceUID), mode=mode)
    assert found_from(archive, StudyRef(stored(archive, stranger).exam_id)) == {
        mucosa.SOPInstanceUID
    }

    client, key = client_of(archive), f"{stored(archive, theirs).id}-1"
    with working(archive):
        assert found_from(archive, face()) == {mucosa.SOPInstanceUID}
        assert not shown(client, theirs).any()
        for picture in "tissue.jpg", "tissue.png":
            assert client.get(f"/frames/{key}/{picture}").status_code == 403


@pytest.mark.parametrize("judge", ["cleaning", "reindex"])
def test_a_face_that_was_indexed_unjudged_leaves_the_results_once_it_is_seen(archive, judge):
    theirs, ours = still(face(), "a"), still(on_tower(rendered(1)).rgb, "b")
    _, query = indexed(archive, theirs, ours)
    with archive.database.write() as connection:
        connection.execute(features.update().values(outside_body=False))
    assert found_from(archive, query) == {theirs.SOPInstanceUID}
    if judge == "cleaning":
        clean_now(archive, theirs)
    else:
        feature_versions.start(archive.database, "another", "weights")
        drain(archive)
    assert not found_from(archive, query)
    assert not verify(archive).findings


def test_the_cleaners_verdict_outlives_a_reindex(archive):
    indexed(archive, dataset := image())
    clean_now(archive, dataset)
    with archive.database.write() as connection:
        connection.execute(cleanings.update().values(held_back="NOT_MUCOSA"))
    feature_versions.start(archive.database, "another", "weights")
    drain(archive)
    assert rows(archive, features.c.outside_body) == [(True,), (True,)]


def test_findings_are_backed_up_and_restored(embedded, tmp_path):
    indexed(embedded, dataset := still(written(1).rgb, "a"))
    clean_now(embedded, dataset)
    haustra(embedded.settings, "backup", tmp_path / "backup")
    haustra(settings := Settings(data=tmp_path / "restored"), "restore", tmp_path / "backup")
    restored = open_archive(settings)
    assert cleaned(client_of(restored), dataset).data == cleaned(client_of(embedded), dataset).data
    assert shown(client_of(restored), dataset).any() and not verify(restored).findings
    restored.database.engine.dispose()


def test_a_panel_asks_for_its_strangers_at_once_and_does_not_blank_the_patients_own(embedded):
    prior, today = (still(written(1).rgb, "a", date) for date in ("20200101", "20240101"))
    others = [still(written(site).rgb, site) for site in (2, 3)]
    indexed(embedded, prior, today, *others)
    client = client_of(embedded)
    page = client.get(f"/frames/{stored(embedded, today).id}-1/results").text
    pictures = {int(id_): name for id_, name in re.findall(r"/frames/(\d+)-1/(\w+)\.jpg", page)}
    assert pictures == {1: "field", 3: "tissue", 4: "tissue"}
    assert rows(embedded, jobs.c.priority) == [(Priority.QUERY,)] * 2
    own = decode_picture(client.get("/frames/1-1/field.jpg").data).astype(int)
    assert (own[..., 1] - own[..., 0] > 60).any(), "the green writing is still there"


def claim(archive, lease_seconds=600, **options):
    return job_queue.claim(archive.database, [1], 8, lease_seconds, **options)


def test_cleaning_ahead_waits_for_all_other_work_until_a_frame_is_asked_for(archive):
    datasets = [image(number=number) for number in range(4)]
    indexed(archive, *datasets)
    scheduling.queue_ahead(archive, 1, 0)
    assert claim(archive) is None
    put(archive, image(number=9), Priority.BACKFILL)
    assert not claim(archive, ahead=True).is_cleaning
    assert len(claim(archive, ahead=True, cleanings=8).jobs) == 1
    put(archive, image(number=10), Priority.LIVE)
    scheduling.request(archive, [frame_of(archive, dataset) for dataset in datasets[2:]])
    assert [job.feature_id for job in claim(archive, cleanings=8).jobs] == [3, 4]


def test_an_idle_worker_cleans_every_frame(archive, monkeypatch):
    monkeypatch.setattr(idle_cleaning, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(scheduling, "_CHANGES_AT_ONCE", 2)
    indexed(archive, *(image(number=number) for number in range(3)))
    with working(archive):
        wait_until(lambda: len(rows(archive, cleanings.c.id)) == 3, "all are cleaned", 120)
    assert not rows(archive, jobs.c.id)


@pytest.mark.parametrize("fault", ["kills its workers", "has lost its file"])
def test_a_frame_that_cannot_be_cleaned_says_why_until_it_is_retried(embedded, fault):
    indexed(embedded, dataset := image())
    client = client_of(embedded)
    scheduling.request(embedded, [frame_of(embedded, dataset)])
    if fault == "kills its workers":
        for _ in range(MAX_ATTEMPTS):
            assert claim(embedded, lease_seconds=-1).is_cleaning
    else:
        embedded.files.path(stored(embedded, dataset).sha256).unlink()
    drain(embedded)
    refusal = cleaned(client, dataset)
    assert refusal.status_code == 422 and "could not be cleaned" in refusal.json["detail"]
    assert "1 frame could not be cleaned" in client_of(embedded, Role.ADMIN).get("/status").text
    assert (status(embedded).uncleaned, status(embedded).failed) == (1, 0)
    put(embedded, dataset)
    drain(embedded)
    assert cleaned(client, dataset).status_code == 200
    assert status(embedded).uncleaned == 0


def test_frames_to_clean_ahead_are_no_backlog(embedded):
    indexed(embedded, image())
    scheduling.queue_ahead(embedded, 1, 0)
    assert rows(embedded, jobs.c.priority) == [(Priority.CLEAN_AHEAD,)]
    page = client_of(embedded, Role.ADMIN).get("/status")
    assert page.status_code == 200 and "<h2>Waiting</h2>" not in page.text


def test_another_patients_depth_map_has_no_relief_where_their_picture_is_blanked(embedded):
    canvas, client = written(1), client_of(embedded)
    indexed(embedded, dataset := still(canvas.rgb, "a"), portrait := still(face(), "b"))
    clean_now(embedded, dataset, portrait)
    sheet = client.get(f"/frames/{stored(embedded, dataset).id}-1/blanked").json
    depth = decode_picture(client.get(sheet["depth"]).data)[..., 0]
    x, y, width, height = sheet["field"]
    relief = np.asarray(Image.fromarray(depth).resize((width, height), Image.NEAREST)) > 0
    box = np.s_[y : y + height, x : x + width]
    assert not relief[canvas.glyphs[box]].any()
    assert relief[canvas.tissue[box]].mean() > 0.7

    sheet = client.get(f"/frames/{stored(embedded, portrait).id}-1/blanked").json
    assert client.get(sheet["depth"]).status_code == 403


@pytest.mark.parametrize("asker", ["card", "export"])
def test_frames_that_are_held_back_take_no_place_in_a_pool(embedded, monkeypatch, tmp_path, asker):
    def holding_back_the_first_witness(*arguments):
        seen.append(findings := examine(*arguments))
        return replace(findings, held_back=HeldBack.TOO_MUCH_TEXT) if len(seen) == 2 else findings

    seen, examine = [], Networks.examine
    monkeypatch.setattr(Networks, "examine", holding_back_the_first_witness)
    monkeypatch.setattr(store, "ENOUGH_POOLED", 2)
    lone = still(on_tower(rendered(4)).rgb, "lone", "20240101")
    indexed(embedded, lone, *(still(written(site).rgb, site) for site in (1, 2, 3)))
    clean_now(embedded, lone)
    if asker == "card":
        with working(embedded):
            assert card(client_of(embedded), embedded, lone).status_code == 200
    else:
        exporting.write(embedded, tmp_path / "export", Cleaner, date_from="2024")
    with embedded.database.read() as connection:
        of_layout, _ = store.read(connection, frame_of(embedded, lone)).pools
    assert (of_layout.frames, len(seen)) == (2, 3)


def test_a_layout_whose_frames_are_all_held_back_is_not_examined_without_end(archive, monkeypatch):
    monkeypatch.setattr(store, "MOST_POOLED", 2)
    indexed(archive, *(datasets := [image(number=number) for number in range(3)]))
    clean_now(archive, *datasets[:2])
    with archive.database.write() as connection:
        connection.execute(cleanings.update().values(held_back="TOO_MUCH_TEXT"))
        assert store.witnesses(connection, frame_of(archive, datasets[0]), of_study=True) == []
