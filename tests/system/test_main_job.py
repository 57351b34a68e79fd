"""Frames in over DICOM, similar prior cases out, through each interface of a running server."""

import json
from io import BytesIO

import numpy as np
import pytest
from openapi_spec_validator import validate
from PIL import Image

from harness import dcmtk
from harness.objects import image, multi_frame, rendered
from harness.similar_find import find_similar
from haustra import synthetic
from haustra.features.image_files import encode_jpeg, encode_png

SECRETS = {"PatientName": "Secretname^Given", "PatientID": "SECRET-4711"}


@pytest.fixture(scope="module")
def visits(server):
    """Two visits of one patient to three sites, seen through a tower."""

    def frame(site, visit):
        rgb, _ = synthetic.tower_frame(rendered(site, visit, 320), 1, ["ID 4711"], 640, 360)
        return image(rgb, f"visit {visit}", site, StudyDate=f"202{visit}0101", **SECRETS)

    made = [[frame(site, visit) for site in range(3)] for visit in range(2)]
    server.store(*made[0], *made[1])
    assert server.settle()["frames"] == 6
    return made


def uids(results):
    return [result["sop_instance_uid"] for result in results]


def picture(answer):
    assert answer.headers["Content-Type"] == "image/png", answer.text
    return np.asarray(Image.open(BytesIO(answer.content)))


@pytest.mark.parametrize("mode", ["combined", "topology", "duplicate", "zoom"])
def test_every_interface_finds_the_same_site_at_the_earlier_visit(server, visits, mode):
    query, asked = visits[1][2], {"mode": mode, "scope": "prior", "group": "frame"}
    results = server.similar(query, **asked)
    assert uids(results)[0] == visits[0][2].SOPInstanceUID
    assert [r["score"] for r in results] == sorted((r["score"] for r in results), reverse=True)

    found, status = find_similar(server.dicom_port, query.SOPInstanceUID, **asked)
    assert status == 0
    assert [answer.SOPInstanceUID for answer in found] == uids(results)
    assert [int(answer[0x48551010].value) for answer in found] == [1, 2, 3]
    assert [float(answer[0x48551011].value) for answer in found] == pytest.approx(
        [result["score"] for result in results]
    )

    options = [f"--{name}={value}" for name, value in asked.items()]
    printed = server.run("search", query.SOPInstanceUID, "--json", *options).stdout
    assert json.loads(printed)["results"] == results


def test_a_stock_findscu_can_ask_for_similar_frames(server, visits):
    dump, query = server.folder / "query.txt", server.folder / "query.dcm"
    asked = visits[1][0].SOPInstanceUID
    dump.write_text(f"(0010,0020) LO []\n(4855,0010) LO [HAUSTRA]\n(4855,1001) UI [{asked}]\n")
    assert dcmtk.run("dump2dcm", dump, query).returncode == 0
    done = dcmtk.run("findscu", "-v", "-S", "-aet", "PACS", "127.0.0.1", server.dicom_port, query)
    assert visits[0][0].SOPInstanceUID in done.stdout
    assert SECRETS["PatientID"] in done.stdout


def test_similar_find_tells_unknown_from_no_match_and_bad_keys(server, visits):
    first = visits[0][0].SOPInstanceUID
    assert find_similar(server.dicom_port, "1.2.3") == ([], 0xC001)
    assert find_similar(server.dicom_port, first, scope="prior") == ([], 0)
    assert find_similar(server.dicom_port, first, mode="nonsense") == ([], 0xA900)
    assert find_similar(server.dicom_port, first, ae="STRANGER") == ([], 0x0124)


def test_a_picture_is_searched_and_not_kept(server, visits):
    before = server.status()
    answer = server.post("/search?group=frame", files={"image": encode_png(rendered(1, 0, 320))})
    assert uids(answer.json()["results"])[0] in {visit[1].SOPInstanceUID for visit in visits}
    assert server.status() == before
    assert not list((server.folder / "data" / "queries").iterdir())


def test_a_close_up_is_outlined_in_its_overview(server):
    overview = rendered(7, 0, 512)
    server.store(stored := image(overview, "overview"))
    server.settle()
    close_up = {"image": encode_jpeg(overview[100:400, 150:450])}
    best = server.post("/search", data={"mode": "zoom"}, files=close_up).json()["results"][0]
    assert (best["sop_instance_uid"], best["verified"]) == (stored.SOPInstanceUID, True)
    assert np.allclose(best["outline"], [[150, 100], [450, 100], [450, 400], [150, 400]], atol=6)


def test_depth_covers_the_field_of_view_alone(server, visits):
    frame = f"/instances/{visits[0][0].SOPInstanceUID}/frames/1"
    _, tissue = synthetic.tower_frame(rendered(0, 0, 320), 1, ["ID 4711"], 640, 360)
    depth = picture(server.get(f"{frame}/depth.png"))
    assert (depth.shape, depth.dtype) == ((360, 640), np.uint8)
    assert (depth[~tissue] > 0).mean() < 0.01
    assert (depth[tissue] > 0).mean() > 0.9
    assert depth[depth > 0].min() < 10 and depth.max() > 245
    assert picture(server.get(f"{frame}/image.png")).shape == (360, 640, 3)
    lines = server.get(f"{frame}/lines").json()
    assert [len(values) for values in lines.values()] == [256, 256, 256, 256, 4]


def test_each_frame_of_a_multi_frame_object_is_searchable(server):
    frames = [rendered(site) for site in (10, 11, 12)]
    server.store(clip := multi_frame(frames, "clip"), still := image(11, "still"))
    server.settle()
    best = server.similar(still, scope="all")[0]
    assert (best["sop_instance_uid"], best["frame_number"]) == (clip.SOPInstanceUID, 2)
    shown = picture(server.get(f"/instances/{clip.SOPInstanceUID}/frames/3/image.png"))
    assert np.array_equal(shown, frames[2])


def test_what_cannot_be_decoded_fails_alone_with_its_reason(server):
    broken = multi_frame([rendered(20)] * 2, "broken")
    broken.PixelData = broken.PixelData[:1000]
    before = server.settle()
    server.store(broken, image(21, "broken"))
    after = server.settle()
    assert (after["failed"], after["frames"]) == (before["failed"] + 1, before["frames"] + 1)
    [failed] = server.get("/instances", state="failed").json()["items"]
    assert "ends before" in failed["error"]
    refusal = server.get(f"/instances/{broken.SOPInstanceUID}/frames/1/similar")
    assert refusal.status_code == 409 and failed["error"] in refusal.json()["detail"]
    assert server.post(f"/instances/{broken.SOPInstanceUID}/retry").ok
    assert server.settle()["failed"] == after["failed"]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/instances/1.2.3/frames/1/similar", 404, "no such instance"),
        ("/instances/{uid}/frames/2/image.png", 404, "no frame 2"),
        ("/instances/{uid}/frames/0/depth.png", 404, "no frame 0"),
        ("/instances/{uid}/frames/999999999999999999/similar", 404, "no frame"),
        ("/instances/{uid}/frames/99999999999999999999/similar", 404, "not found"),
        ("/instances/{uid}/frames/1/similar?k=0", 400, "k:"),
        ("/instances/{uid}/frames/1/similar?k=1001", 400, "k:"),
        ("/instances/{uid}/frames/1/similar?scope=everything", 400, "scope:"),
        ("/instances/{uid}/frames/1/similar?scop=all", 400, "scop:"),
        ("/instances/{uid}/frames/1/similar?method=paper", 400, "needs mode"),
        ("/instances/%00", 400, "NUL"),
        ("/nothing", 404, "not found"),
    ],
)
def test_errors_have_one_form_and_name_their_cause(server, visits, path, status, cause):
    answer = server.get(path.format(uid=visits[0][0].SOPInstanceUID))
    assert answer.status_code == answer.json()["status"] == status
    assert answer.json().keys() == {"status", "title", "detail"}
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize(
    ("path", "files", "cause"),
    [
        ("/search?scope=prior", {"image": encode_png(np.zeros((8, 8), np.uint8))}, "stored frame"),
        ("/search", {"image": b"not a picture"}, "neither a JPEG nor a PNG"),
        ("/search", {"picture": b""}, "image"),
    ],
)
def test_bad_uploads_are_refused(server, path, files, cause):
    answer = server.post(path, files=files)
    assert answer.status_code == 400 and cause in answer.json()["detail"]


def test_pages_cover_a_list_once(server, visits):
    seen, path = [], f"/api/v1/instances?limit=2&study={visits[0][0].StudyInstanceUID}"
    while path:
        page = server.http.get(server.url + path).json()
        seen, path = seen + page["items"], page["next"]
    assert uids(seen) == [dataset.SOPInstanceUID for dataset in visits[0]]
    exams = server.get("/studies", q="secretname giv").json()["items"]
    assert [(e["study_date"], e["instances"]) for e in exams] == [("20210101", 3), ("20200101", 3)]


def test_the_api_describes_itself(server):
    description = server.get("/openapi.json").json()
    validate(description)
    assert "/api/v1/instances/{uid}/frames/{number}/similar" in description["paths"]


def test_no_patient_detail_reaches_the_log(server, visits):
    dcmtk.find(server.dicom_port, "STUDY", "PatientName=Secretname*", "StudyDate=SECRET")
    server.store(image(0, "odd", PatientBirthDate="SECRET", PatientSex="secret", **SECRETS))
    server.settle()
    assert "secret" not in server.log.lower()
