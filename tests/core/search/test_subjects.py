"""Regions, whole exams, matched points and lesion filters, through the API and the command."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from harness.clinic import mark
from harness.in_process import drain, indexed, put
from harness.objects import image, rendered
from haustra import accounts, lesions
from haustra.errors import InvalidInputError
from haustra.features.image_files import encode_png
from haustra.features.view import FieldOfView
from haustra.jobs import heartbeats
from haustra.search import engine, whole_study
from haustra.search.region import Region
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.search import search_command
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

MARGIN = 64


def framed(site, visit=0):
    return np.pad(rendered(site, visit), [(0, 0), (MARGIN, 0), (0, 0)])


@pytest.fixture(scope="module")
def unit(urls, tmp_path_factory):
    """Earlier exams of one site each; today's exam of sites 1 and 4; and a worker for queries."""
    folder = tmp_path_factory.mktemp("subjects")
    archive = open_archive(Settings(data=folder, index_dir=folder / "index", **urls()))
    earlier = [image(site, f"earlier {site}", StudyDate="20200101") for site in range(4)]
    today = [image(framed(site, 1), "today", site, StudyDate="20240101") for site in (1, 4)]
    indexed(archive, *earlier, *today)
    client = create_app(archive).test_client()
    doctor = accounts.Principal("doctor", accounts.Role.CLINICIAN)
    token = accounts.issue_token(archive.database, doctor, accounts.TokenKind.API)
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    done = threading.Event()

    def work():
        while not done.is_set():
            with archive.database.write() as connection:
                heartbeats.beat(connection, heartbeats.WorkerState("test", "cpu", None, None))
            drain(archive)
            done.wait(0.1)

    def get(path, **given):
        return client.get(f"/api/v1{path}", query_string=given)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        yield SimpleNamespace(archive=archive, client=client, get=get, earlier=earlier, today=today)
        done.set()
        worker.result()


def frame(dataset):
    return f"/instances/{dataset.SOPInstanceUID}/frames/1"


def whole(dataset):
    return f"/studies/{dataset.StudyInstanceUID}/similar"


def uids(answer):
    assert answer.status_code == 200, answer.text
    return [result["sop_instance_uid"] for result in answer.json["results"]]


def test_a_region_of_a_stored_frame_keeps_the_frames_scope(unit):
    path = f"{frame(unit.today[0])}/similar"
    answer = unit.get(path, region=f"{MARGIN + 30},30,130,130")
    assert uids(answer)[0] == unit.earlier[1].SOPInstanceUID
    assert sorted(uids(answer)) == sorted(dataset.SOPInstanceUID for dataset in unit.earlier)
    assert answer.json != unit.get(path).json
    assert not list((unit.archive.settings.data / "queries").iterdir())


@pytest.mark.parametrize("site", [0, 2])
def test_a_region_of_a_picture_finds_what_it_shows_and_where(unit, site):
    picture = encode_png(np.hstack([rendered(0), rendered(2)]))
    region = f"{96 * site + 20},30,150,140"
    form = {"image": (BytesIO(picture), "a.png"), "region": region, "mode": "zoom"}
    answer = unit.client.post("/api/v1/search", data=form)
    assert uids(answer)[0] == unit.earlier[site].SOPInstanceUID
    corners = [(20, 30), (170, 30), (170, 170), (20, 170)]
    assert answer.json["results"][0]["outline"] == pytest.approx(np.array(corners), abs=3)


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("200,0,100,100", "outside the frame"),
        ("0,0,40,100", "no tissue"),
        ("100,100,8,50", "at least 16"),
        ("-5,0,100,100", "x,y,width,height"),
        ("1,2,3", "x,y,width,height"),
    ],
)
def test_a_bad_region_is_refused_with_its_cause(unit, region, cause):
    answer = unit.get(f"{frame(unit.today[0])}/similar", region=region)
    assert answer.status_code == 400
    assert cause in answer.text


@given(st.builds(Region, *[st.integers(0, 70)] * 2, *[st.integers(16, 60)] * 2))
def test_a_region_keeps_exactly_the_tissue_inside_it(region):
    def drawn(field):
        return field.frame_mask(140, 140)

    field = FieldOfView(30, 20, np.tri(50, 40, dtype=bool))
    box = FieldOfView(region.x, region.y, np.ones((region.height, region.width), bool))
    expected = drawn(field) & drawn(box)
    if expected.sum() < 128:
        with pytest.raises(InvalidInputError, match="no tissue"):
            region.within(field)
    else:
        assert np.array_equal(drawn(region.within(field)), expected)


@pytest.mark.parametrize("mode", ["combined", "topology", "duplicate"])
def test_an_exam_ranks_prior_exams_and_never_itself(unit, mode):
    answer = unit.get(whole(unit.today[0]), mode=mode)
    assert len(set(uids(answer))) == len(uids(answer)) == len(unit.earlier)
    assert uids(answer)[0] == unit.earlier[1].SOPInstanceUID
    assert answer.json["results"][0]["query"]["uid"] == unit.today[0].SOPInstanceUID
    everything = unit.get(whole(unit.today[0]), mode=mode, scope="all", group="frame")
    assert sorted(uids(everything)) == sorted(uids(answer))
    assert uids(unit.get(whole(unit.earlier[0]), mode=mode)) == []


def test_a_long_exam_is_asked_by_a_few_frames_that_differ(unit, monkeypatch):
    long = [image(2 * (n == 4), "long", n, StudyDate="20250101") for n in range(6)]
    indexed(unit.archive, *long)
    asked = []
    monkeypatch.setattr(whole_study, "MOST_FRAMES", 2)
    rank = engine.RANKINGS["combined"]
    monkeypatch.setitem(engine.RANKINGS, "combined", lambda *a: asked.append(a) or rank(*a))
    found = uids(unit.get(whole(long[0]), k=2))
    assert sorted(found) == sorted(unit.earlier[site].SOPInstanceUID for site in (0, 2))
    assert len(asked) == 2

    # Five frames are alike, and two lesions are on those, so at least one is asked besides.
    for marked in long[1:3]:
        mark(unit.archive, marked)
    asked.clear()
    unit.get(whole(long[0]), k=2)
    assert len(asked) >= 3


def test_what_an_exam_cannot_be_asked(unit):
    put(unit.archive, report := image(exam="no frames", PixelData=None))
    assert unit.get(whole(report)).status_code == 409
    assert unit.get("/studies/1.2.3/similar").status_code == 404
    assert unit.get(whole(unit.today[0]), exam_id=1).status_code == 404
    assert unit.get(whole(unit.today[0]), scope="study").status_code == 400
    assert unit.get(whole(unit.today[0]), region="0,0,50,50").status_code == 400


def test_the_command_asks_with_an_exam(unit):
    arguments = ["--study", unit.today[0].StudyInstanceUID, "--json"]
    done = CliRunner().invoke(search_command, arguments, obj=unit.archive.settings)
    assert json.loads(done.stdout) == unit.get(whole(unit.today[0])).json


def test_matched_points_lie_in_each_frames_own_pixels(unit):
    path = f"{frame(unit.today[0])}/matches"
    same, other = (unit.get(path, other=unit.earlier[n].SOPInstanceUID).json for n in (1, 3))
    assert same["verified"]
    assert len(same["outline"]) == 4
    points = np.array(same["points"])
    assert np.median(points[:, :2] - points[:, 2:], axis=0) == pytest.approx((MARGIN, 0), abs=15)
    assert (other["verified"], other["outline"]) == (False, None)
    assert unit.get(path, other="1.2.3").status_code == 404


def test_lesion_filters_apply_before_the_cut(unit):
    marked = unit.earlier[3]
    findings = lesions.Findings(segment="hepatic_flexure", paris="0-IIa", histology="adenoma")
    with unit.archive.database.write() as connection:
        exam_id = whole_study.study_by_uid(connection, marked.StudyInstanceUID).study_id
        shown = [lesions.LesionFrame(marked.SOPInstanceUID)]
        lesions.create_lesion(connection, exam_id, findings, shown)
    path = f"{frame(unit.today[0])}/similar"
    for terms in {"segment": "HEPATIC_FLEXURE"}, {"paris": "0-IIa"}, {"histology": "adenoma"}:
        assert uids(unit.get(path, k=1, **terms)) == [marked.SOPInstanceUID]
    assert uids(unit.get(path, paris="0-IIa", histology="carcinoma")) == []
    assert unit.get(path, paris="flat").status_code == 400
