"""Lesions, by their functions and over the API."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from openapi_spec_validator import validate

from harness.in_process import put
from harness.lesions import GREY, exam, lesion, read, write
from harness.objects import image, multi_frame
from haustra import accounts, lesions
from haustra.accounts import Principal, Role, TokenKind
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import find_instance
from haustra.db import schema
from haustra.errors import InvalidInputError
from haustra.jobs import feature_versions
from haustra.lesions import Findings, Histology, LesionFrame, Paris, Segment
from haustra_server.web_app import create_app


def test_numbers_are_per_exam_and_outlive_a_deletion(archive):
    one, other = exam(archive, "A"), exam(archive, "B")
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: lesion(archive, one), range(4)))
    write(archive, lesions.delete_lesion, next(x.id for x in made if x.number == 2))
    assert [x.number for x in read(archive, lesions.lesions_of_study, one.exam_id)] == [1, 3, 4]
    assert (lesion(archive, one).number, lesion(archive, other).number) == (5, 1)
    with pytest.raises(InvalidInputError, match="already has a lesion 3"):
        lesion(archive, one, number=3)


def test_a_scar_shows_the_histology_of_its_earlier_self_only(archive):
    dates = {"20200101": "adenoma", "20210101": None, "20220101": "normal", "": "carcinoma"}
    made = [lesion(archive, exam(archive, d, date=d), histology=h) for d, h in dates.items()]
    for one, other in (2, 3), (1, 0), (3, 0):
        write(archive, lesions.link, made[one].id, made[other].id)
    polyp, scar, later, undated = (read(archive, lesions.find_lesion, x.id) for x in made)
    assert polyp.earlier is undated.earlier is scar.histology is None
    assert (scar.earlier.histology, scar.earlier.study_date) == (Histology.ADENOMA, "20200101")
    assert later.earlier.id == polyp.id and len(later.linked) == 3

    assert write(archive, lesions.unlink, polyp.id).linked == ()
    scar = read(archive, lesions.find_lesion, scar.id)
    assert scar.earlier is None and {x.id for x in scar.linked} == {later.id, undated.id}


def test_links_stay_within_a_patient_and_between_exams(archive):
    first = exam(archive, "A", PatientBirthDate="19500101")
    one, sibling = lesion(archive, first), lesion(archive, first)
    for stranger in (
        {"patient": "P8"},
        {"IssuerOfPatientID": "North"},
        {"PatientBirthDate": "19600101"},
    ):
        with pytest.raises(InvalidInputError, match="one patient"):
            write(archive, lesions.link, one.id, lesion(archive, exam(archive, "S", **stranger)).id)
    with pytest.raises(InvalidInputError, match="different exams"):
        write(archive, lesions.link, one.id, sibling.id)
    later = lesion(archive, exam(archive, "B", PatientBirthDate="19500101"))
    assert write(archive, lesions.link, later.id, one.id) == write(
        archive, lesions.link, later.id, one.id
    )
    with pytest.raises(InvalidInputError, match="two lesions of one exam"):
        write(archive, lesions.link, later.id, sibling.id)


def test_a_frame_is_told_from_its_neighbours_and_its_namesake(archive):
    clip = multi_frame([GREY, GREY])
    uid = clip.SOPInstanceUID
    put(archive, clip)
    put(archive, image(GREY // 2, SOPInstanceUID=uid))
    first = read(archive, find_instance, uid)
    namesake = read(
        archive, lambda c: c.scalar(sa.select(schema.instances.c.sha256).filter_by(conflict=True))
    )
    one, other = (
        write(archive, lesions.create_lesion, first.exam_id, Findings(), [shown])
        for shown in (LesionFrame(uid, 2), LesionFrame(uid, 1, namesake))
    )
    frames = [FrameRef(uid), FrameRef(uid, 2), FrameRef(uid, 1, namesake), FrameRef("1.2")]
    frames.append(FrameRef(uid, 2, first.sha256.upper()))
    assert read(archive, lesions.lesions_of_frames, frames) == [[], [one], [other], [], [one]]


def test_a_filter_needs_one_lesion_with_all_its_terms_in_any_version(archive):
    both, plain = exam(archive, "A"), exam(archive, "B")
    polyp = lesion(archive, both, segment="sigmoid", histology="adenoma")
    lesion(archive, both, segment="rectum", paris="0-Is")
    write(archive, lesions.link, polyp.id, lesion(archive, plain, segment="sigmoid").id)

    def index(connection):
        """Features of no content, as a reindex would add them."""
        [serving] = feature_versions.all_versions(connection)
        blank = {c.name: c.type.python_type() for c in schema.features.c if not c.primary_key}
        rows = [
            blank | {"version_id": serving.id, "instance_id": one.id, "number": 1}
            for one in (both, plain)
        ]
        connection.execute(schema.features.delete())
        insert = schema.features.insert().returning(schema.features.c.id)
        return serving.id, [connection.scalar(insert, row) for row in rows]

    for _ in range(2):
        version, ids = write(archive, index)
        for terms, expected in [
            ({"segment": Segment.SIGMOID}, ids),
            ({"histology": Histology.ADENOMA}, ids[:1]),
            ({"segment": Segment.SIGMOID, "paris": Paris.IS}, []),
        ]:
            assert read(archive, lesions.lesion_features, version, **terms) == expected
        assert read(archive, lesions.lesion_features, version + 1) == []


@pytest.fixture
def api(archive):
    client = create_app(archive).test_client()
    token = accounts.issue_token(
        archive.database, Principal("t", Role.CLINICIAN), TokenKind.API, None
    )
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    return client


def test_a_lesion_over_the_api(archive, api):
    uid = exam(archive, "A").sop_instance_uid
    earlier = lesion(archive, exam(archive, "B", date="20200101"), histology="adenoma")
    frame = f"/instances/{uid}/frames/1"
    new = {"frames": [{"sop_instance_uid": uid}], "size": " about 8 mm ", "paris": "0-IIa+IIc"}
    made = api.post("/api/v1/lesions", json=new)
    url = made.location
    assert (made.status_code, api.get(url).json["size"]) == (201, "about 8 mm")

    changed = api.patch(url, json={"histology_text": "Lipoma", "paris": None, "revision": 1}).json
    assert [changed[x] for x in ("histology", "paris", "size")] == ["other", None, "about 8 mm"]
    stale = api.patch(url, json={"histology_text": "", "revision": 1})
    assert (stale.status_code, stale.json["status"], api.get(url).json) == (409, 409, changed)

    region = {"x": 4, "y": 8, "width": 60, "height": 40}
    [shown] = api.put(url + frame, json={"region": region}).json["frames"]
    assert shown["region"] == region
    linked = api.post(f"{url}/links", json={"lesion_id": earlier.id}).json
    assert linked["earlier"]["histology"] == "adenoma"
    assert api.get(f"/api/v1{frame}/lesions").json["items"] == [linked]

    page = api.get("/api/v1/lesions?limit=1").json
    last = api.get(page["next"]).json
    assert (page["items"], last["items"][0]["id"], last["next"]) == ([linked], earlier.id, None)
    assert api.get("/api/v1/lesions?histology=other").json["items"] == [linked]

    assert api.delete(f"{url}/links").json["linked"] == api.delete(url + frame).json["frames"] == []
    assert [api.delete(url).status_code for _ in range(2)] == [204, 404]


def test_the_api_names_what_is_wrong_and_keeps_nothing_of_it(archive, api):
    own, foreign = ({"sop_instance_uid": exam(archive, x).sop_instance_uid} for x in "AB")
    outside = {"x": 5, "y": 0, "width": 60, "height": 10}
    for body, status, words in [
        ({"frames": [own, foreign]}, 400, "another exam"),
        ({"frames": [own | {"region": outside}]}, 400, "64 × 48"),
        ({"frames": [own | {"frame": 2}]}, 400, "frames"),
        ({"frames": [own | {"frame_number": 2}]}, 404, "no frame 2"),
        ({"frames": [{"sop_instance_uid": "1\0"}]}, 400, "NUL"),
        ({"frames": []}, 400, "frames"),
        ({"paris": "IV"}, 400, "0-IIa"),
        ({"note": "a\0"}, 400, "NUL"),
        ({"note": "a\ud800"}, 400, "not valid JSON"),
        ({"size": "9" * 201}, 400, "200"),
        ({"histolgy": "adenoma"}, 400, "histolgy"),
    ]:
        answer = api.post("/api/v1/lesions", json={"frames": [own]} | body)
        assert (answer.status_code, words in answer.json["detail"]) == (status, True), body
    assert api.post("/api/v1/lesions", data="{", mimetype="application/json").status_code == 400
    assert api.get("/api/v1/lesions/" + "9" * 30).status_code == 404
    assert api.get("/api/v1/lesions/" + "9" * 12).status_code == 404
    assert api.get("/api/v1/lesions").json["items"] == []


def test_pathology_over_the_api(archive, api, tmp_path):
    url = f"/api/v1/lesions/{lesion(archive, exam(archive, 'A')).id}"
    file = tmp_path / "lab.csv"
    file.write_text("Auftrag;Befund\nA;Tubular adenoma\n")
    options = {"columns": ["accession=Auftrag", "histology=Befund"], "source": "North lab"}

    def post(step, **more):
        with file.open("rb") as opened:
            address = f"/api/v1/pathology/{step}"
            return api.post(address, data={"file": opened}, query_string=options | more)

    plan = post("preview").json
    assert plan["counts"] == {"record": 1} and api.get(url).json["histology"] is None
    assert [post("apply", token=plan["token"]).status_code for _ in range(2)] == [200, 409]
    assert api.get(url).json["histology_source"] == "North lab"
    assert post("apply").status_code == post("preview", date_ordr="x").status_code == 400
    assert api.post("/api/v1/pathology/preview", data={"file": "text"}).status_code == 400
    validate(api.get("/api/v1/openapi.json").json)
