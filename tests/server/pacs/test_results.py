"""Depth maps and confirmed priors, as Orthanc receives them and dciodvfy judges them."""

import re
import threading
from contextlib import ExitStack
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from werkzeug.serving import make_server

from harness import pacs as harness
from harness.browser import chromium, log_in
from harness.in_process import indexed, put, status
from harness.lesions import lesion, read, write
from harness.listening import register
from harness.objects import multi_frame, rendered
from harness.pacs import command, errors_of, exam, run_errands
from harness.processes import free_port
from harness.web import TESTER, bearer, events
from haustra import lesions
from haustra.accounts import Role
from haustra.catalog import lookup
from haustra.catalog.headers import FrameRef
from haustra.catalog.lookup import FrameKey
from haustra.errors import InvalidInputError
from haustra.jobs.job_queue import Priority
from haustra.lesions import verdicts
from haustra.lesions.verdicts import Judgement
from haustra.pacs.peers import Right
from haustra.pacs.results import requesting
from haustra.pacs.results.confirmed_priors import confirmed_frames
from haustra_server.pacs.runner import Runner
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

PATIENT = {"PatientID": "P7", "PatientName": "Müller^Jörg", "PatientBirthDate": "19500101"}


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with harness.started(tmp_path_factory) as orthanc:
        yield orthanc


@pytest.fixture
def unit(pacs, tmp_path):
    with harness.new_archive(tmp_path) as archive:
        pacs.meet(archive)
        yield archive


def frame_of(archive, dataset, number=1):
    put(archive, dataset)
    return FrameKey(read(archive, lookup.find_instance, dataset.SOPInstanceUID).id, number)


def judge(archive, a, b, judgement=Judgement.SAME_LESION):
    write(archive, verdicts.record, a, b, judgement, "doctor")


def test_a_depth_map_reaches_the_pacs_once_and_is_not_indexed_when_it_returns(unit, pacs, tmp_path):
    [source] = exam("depth", "20240501", picture=0, **PATIENT, IssuerOfPatientID="NORTH")
    indexed(unit, source)
    client, token = create_app(unit).test_client(), bearer(unit, Role.CLINICIAN)
    address = f"/api/v1/instances/{source.SOPInstanceUID}/frames/1"

    asked = client.post(f"{address}/depth/send", headers=token)
    assert (asked.status_code, asked.json["errand"]["state"]) == (202, "waiting")
    run_errands(unit)
    assert client.get(asked.location, headers=token).json["errand"]["state"] == "done"
    assert "ORTHANC has stored" in command(unit, "send", "depth", source.SOPInstanceUID).stdout
    assert "depth-map" in command(unit, "errands").stdout

    [sent] = pacs.objects(StudyInstanceUID=source.StudyInstanceUID)
    assert errors_of(sent, tmp_path) == []
    for keyword in *PATIENT, "IssuerOfPatientID", "AccessionNumber", "StudyDate":
        assert sent[keyword].value == source[keyword].value
    assert sent.SeriesInstanceUID != source.SeriesInstanceUID
    assert sent.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    shown = Image.open(BytesIO(client.get(f"{address}/depth.png", headers=token).data))
    assert np.array_equal(sent.pixel_array, shown)
    sends = [event for event in events(unit) if event.action == "send"]
    assert [event.kind for event in sends] == ["token", "system", "command", "system"]

    before = status(unit).frames
    put(unit, sent)
    # A PACS may re-encode it in colour under a new UID, and change either mark.
    for lost in "ManufacturerModelName", "SeriesDescription":
        marks = {key: sent[key].value for key in ("ManufacturerModelName", "SeriesDescription")}
        put(unit, exam(lost, "20240501", Modality="OT", **marks | {lost: "other"})[0])
    assert (status(unit).instances, status(unit).frames, status(unit).pending) == (4, before, 0)


@pytest.mark.parametrize(
    "odd",
    [
        {"PatientID": None, "StudyDate": None, "StudyTime": None},
        {"PatientName": "Yamada^Tarou=山田^太郎=やまだ^たろう" + "う" * 20, "PatientSex": "female"},
        {"PatientName": "a^b^c^d^e^f\\g", "AccessionNumber": "A" * 30, "StudyTime": "9:30 am"},
        {"StudyDescription": "é\\" * 90, "PatientBirthDate": "99991231", "InstanceNumber": -3},
        {"PixelAspectRatio": [15, 16], "StudyID": "1\\2", "StudyTime": "235960"},
    ],
)
def test_a_header_that_breaks_the_standard_still_gives_a_valid_result(unit, pacs, tmp_path, odd):
    [source] = exam(f"odd {len(repr(odd))}", "20240501", picture=0, **odd)
    [frame] = indexed(unit, source)
    requesting.ask_for_depth_map(unit.database, TESTER, frame, None)
    assert run_errands(unit)[0].state == "done"
    [sent] = pacs.objects(StudyInstanceUID=source.StudyInstanceUID)
    assert errors_of(sent, tmp_path) == []
    assert sent.get("PixelAspectRatio") == source.get("PixelAspectRatio")


def test_confirmed_priors_name_only_this_patients_earlier_frames(archive, pacs, tmp_path):
    pacs.meet(archive)
    way = "c" if archive.settings.cluster else "e"

    def one(name, day, **elements):
        return exam(way + name, day, **PATIENT | elements)[0]

    now, still, linked = one("now", "20240501"), one("still", "20230101"), one("link", "20210101")
    clip = multi_frame([rendered(0)] * 3, f"{way}clip", StudyDate="20220101", **PATIENT)
    here = frame_of(archive, now)
    judge(archive, here, frame_of(archive, still))
    judge(archive, frame_of(archive, clip, 2), here)
    frame_of(archive, linked)
    ends = [read(archive, lookup.find_instance, each.SOPInstanceUID) for each in (now, linked)]
    write(archive, lesions.link, *(lesion(archive, end).id for end in ends))
    for unfit in (
        one("other ID", "20200101", PatientID="P8"),
        one("other birth", "20200101", PatientBirthDate="19600101"),
        one("other site", "20200101", IssuerOfPatientID="SOUTH"),
        one("later", "20250101"),
        one("undated", None),
    ):
        judge(archive, here, frame_of(archive, unfit))
    judge(archive, here, withdrawn := frame_of(archive, one("withdrawn", "20200101")))
    judge(archive, here, withdrawn, Judgement.WRONG_MATCH)

    client = create_app(archive).test_client()
    address = f"/api/v1/studies/{now.StudyInstanceUID}/confirmed-priors/send"
    assert client.post(address, headers=bearer(archive)).status_code == 202
    assert run_errands(archive)[0].state == "done"

    named = [now, still, clip, linked]
    for source in named:
        [document] = pacs.objects(StudyInstanceUID=source.StudyInstanceUID)
        assert document.SOPClassUID == uid.KeyObjectSelectionDocumentStorage
        assert errors_of(document, tmp_path) == []
        assert (document.PatientID, document.StudyDate) == ("P7", source.StudyDate)
        references = [item.ReferencedSOPSequence[0] for item in document.ContentSequence[1:]]
        assert [
            (r.ReferencedSOPInstanceUID, r.get("ReferencedFrameNumber")) for r in references
        ] == [(each.SOPInstanceUID, 2 if each is clip else None) for each in named]
        studies = {e.value for e in document.iterall() if e.keyword == "StudyInstanceUID"}
        assert studies == {each.StudyInstanceUID for each in named}
    pending = status(archive).pending
    put(archive, document, Priority.LIVE)
    assert status(archive).pending == pending


@pytest.mark.parametrize("shared", ["StudyInstanceUID", "SOPInstanceUID"])
def test_a_uid_that_another_patient_shares_is_never_named(unit, shared):
    [now], [prior] = exam("now", "20240501", **PATIENT), exam("prior", "20230101", **PATIENT)
    judge(unit, frame_of(unit, now), frame_of(unit, prior))
    requesting.ask_for_confirmed_priors(unit.database, TESTER, 1, None)
    put(unit, exam("stranger", "20230101", **{shared: prior[shared].value})[0])
    with pytest.raises(InvalidInputError, match="Another patient's"):
        read(unit, confirmed_frames, 1)
    [errand] = run_errands(unit)
    assert (errand.state, errand.remark[:17]) == ("failed", "Another patient's")


def test_what_cannot_be_sent_is_refused_with_the_cause(unit):
    [source] = exam("waiting", "20240501")
    put(unit, source)
    client, token = create_app(unit).test_client(), bearer(unit)
    depth = f"/api/v1/instances/{source.SOPInstanceUID}/frames/1/depth/send"
    priors = f"/api/v1/studies/{source.StudyInstanceUID}/confirmed-priors/send"
    register(unit, "TOWER", free_port(), allow=[Right.STORE])
    for address, code, cause in (
        (depth, 409, "not indexed yet"),
        (depth.replace("frames/1", "frames/2"), 404, "no frame 2"),
        (f"{depth}?peer=TOWER", 400, "takes results: ORTHANC"),
        (priors, 400, "No earlier exam"),
    ):
        answer = client.post(address, headers=token)
        assert (answer.status_code, cause in answer.json["detail"]) == (code, True)
    assert client.get("/api/v1/errands", headers=token).json == {"items": [], "next": None}

    researcher = bearer(unit, Role.RESEARCHER)
    for address in depth, priors, "/frames/1-1/pacs/depth-map", "/frames/1-1/pacs/confirmed-priors":
        assert client.post(address, headers=researcher).status_code == 403
    for address in "/api/v1/errands", "/api/v1/errands/1", "/frames/1-1/pacs/states":
        assert client.get(address, headers=researcher).status_code == 403


def test_a_result_waits_for_a_pacs_that_is_down(unit, pacs):
    [source] = exam("down", "20240501", picture=0)
    indexed(unit, source)
    register(unit, pacs.ae_title, free_port())
    said = command(unit, "send", "depth", source.SOPInstanceUID)
    assert (said.exit_code, "cannot be reached" in said.stderr) == (1, True)
    pacs.meet(unit)
    assert "again: 1" in command(unit, "errands", "--retry").stdout
    assert run_errands(unit)[0].state == "done"
    assert len(pacs.objects(StudyInstanceUID=source.StudyInstanceUID)) == 1


def test_a_uid_that_breaks_the_standard_is_not_mended_into_another(unit):
    [source] = exam("zero", "20240501", picture=0, SOPInstanceUID="1.2.03")
    indexed(unit, source)
    with pytest.raises(InvalidInputError, match="SOP Instance UID breaks"):
        requesting.ask_for_depth_map(unit.database, TESTER, FrameRef("1.2.03"), None)


def test_the_viewers_button_sends_and_shows_how_it_went(unit, pacs):
    [now] = exam("button", "20240501", picture=0, **PATIENT)
    [prior] = exam("button before", "20230101", picture=0, **PATIENT)
    indexed(unit, now, prior)
    judge(unit, FrameKey(1), FrameKey(2))
    server = make_server("127.0.0.1", 0, create_app(unit), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    site = SimpleNamespace(archive=unit, url=f"http://127.0.0.1:{server.port}")
    with chromium() as browser, Runner(unit), ExitStack() as stack:
        stack.callback(server.shutdown)
        page = browser.new_page()
        page.set_default_timeout(240_000)
        log_in(page.context, site)
        # The search code would take longer to load than all else.
        page.route(re.compile(r"/results\?"), lambda route: route.fulfill(body=""))
        page.goto(f"{site.url}/frames/1-1")
        page.get_by_role("button", name="Send to the PACS").click()
        for name, said in ("depth map", "the depth map"), ("confirmed priors", "the selection"):
            page.get_by_role("button", name=f"Send {name}").click()
            page.get_by_text(f"ORTHANC has stored {said}").wait_for()
        assert "1 frame of 1 Jan 2023" in page.locator("#pacs").inner_text()
    sent = pacs.objects(StudyInstanceUID=now.StudyInstanceUID)
    assert sorted(each.Modality for each in sent) == ["KO", "OT"]
