"""One scene under two patients is flagged, and nothing else is."""

import cv2
import numpy as np
import pytest

from harness.in_process import indexed, status
from harness.objects import image, rendered
from haustra import accounts
from haustra.db import schema
from haustra.features.image_files import encode_jpeg
from haustra.features.view import resize
from haustra.misfiles import check, open_misfiles
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow


def of(patient, picture, exam=""):
    return image(picture, f"{patient} {exam}", PatientID=f"P-{patient}")


def flagged(archive):
    while check.check_next(archive):
        pass
    with archive.database.read() as connection:
        return [(flag.first.uid, flag.second.uid) for flag in open_misfiles(connection, 100)]


def test_a_copy_under_another_patient_is_flagged_until_it_is_dismissed(archive):
    copy = encode_jpeg(resize(cv2.convertScaleAbs(rendered(0), alpha=0.9), 256, 256), 70)
    first, _, second = indexed(archive, of("a", 0), of("b", 1), of("b", copy))
    assert flagged(archive) == [(first.uid, second.uid)]
    assert (status(archive).misfiles, status(archive).frames, status(archive).exams) == (1, 3, 2)

    client = create_app(archive).test_client()
    doctor = accounts.Principal("doctor", accounts.Role.CLINICIAN)
    token = accounts.issue_token(archive.database, doctor, accounts.TokenKind.API)
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    [listed] = client.get("/api/v1/misfiles").json["items"]
    assert listed["second"]["uid"] == second.uid
    answers = [client.post(f"/api/v1/misfiles/{listed['id']}/dismiss") for _ in range(2)]
    assert [answer.status_code for answer in answers] == [204, 404]

    # A reindex checks every frame again.
    with archive.database.write() as connection:
        connection.execute(schema.versions.update().values(checked_position=0))
    assert flagged(archive) == []
    assert status(archive).misfiles == 0


def test_own_copies_blank_frames_and_a_shared_overlay_are_not_flagged(archive, monkeypatch):
    def overlaid(site):
        rgb = rendered(site).copy()
        rgb[10:90, 10:90] = resize(rendered(5), 80, 80)
        return rgb

    blanks = [np.full((192, 192, 3), colour, np.uint8) for colour in (0, 255, (190, 80, 70))]
    pictures = [of("a", 0, "one"), of("a", 0, "two"), of("a", overlaid(1)), of("b", overlaid(2))]
    indexed(archive, *pictures, *(of(patient, blank) for patient in "ab" for blank in blanks))
    # Every pair reaches the geometric check, as frames of bland tissue would.
    monkeypatch.setattr(check, "_GREYS", 255)
    monkeypatch.setattr(check, "_LIKENESS", 0.01)
    assert flagged(archive) == []


def test_a_picture_that_every_patient_has_soon_stops_being_flagged(archive):
    indexed(archive, *(of(patient, 0) for patient in "abcde"))
    assert len(flagged(archive)) == 2


def test_a_slow_host_does_not_move_the_cursor_back(archive, monkeypatch):
    indexed(archive, of("a", 0), of("b", 0))
    find = check.find_original

    def overtaken(*arguments):
        monkeypatch.setattr(check, "find_original", find)
        indexed(archive, of("c", 1))
        assert len(flagged(archive)) == 1
        return find(*arguments)

    monkeypatch.setattr(check, "find_original", overtaken)
    assert check.check_next(archive)
    assert not check.check_next(archive)
    assert len(flagged(archive)) == 1


def test_the_server_looks_by_itself(server):
    server.store(of("a", 0), of("b", 0))
    server.wait_for_status(lambda status: status["misfiles"], "the copy is flagged")
    assert len(server.get("/misfiles").json()["items"]) == 1
