"""Which frames a search may return, in every mode."""

import cv2
import pytest

from harness.in_process import indexed, put
from harness.objects import image, rendered
from haustra.catalog.headers import FrameRef
from haustra.errors import InvalidInputError, NotIndexedError, UnavailableError
from haustra.search.engine import search
from haustra.search.parameters import Mode, parse_parameters
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive

EXAMS = {
    "this": ("7A", "20240601", "100000"),
    "mine before": ("7A", "20220101", ""),
    "mine that morning": ("7A", "20240601", "0800"),
    "mine that day": ("7A", "20240601", ""),
    "mine after": ("7A", "20250101", ""),
    "mine undated": ("7A", "", ""),
    "other before": ("8B", "20230101", ""),
    "other at once": ("8B", "20240601", "100000"),
}
PRIOR_OF_PATIENT = {"mine before", "mine that morning"}


@pytest.fixture(scope="module")
def filled(urls, tmp_path_factory):
    """An archive with two frames in each exam, a search of it, and each exam's first frame."""
    folder = tmp_path_factory.mktemp("scope")
    archive = open_archive(Settings(data=folder, index_dir=folder / "index", **urls()))
    names, frames = {}, {}
    for position, (name, (patient, date, time)) in enumerate(EXAMS.items()):
        header = {"PatientID": patient, "StudyDate": date, "StudyTime": time}
        if name == "other before":
            header |= {"Manufacturer": "Acme", "BodyPartExamined": "COLON"}
        pair = [image((position + n) % 4, name, n, **header) for n in range(2)]
        names[pair[0].StudyInstanceUID], frames[name] = name, indexed(archive, *pair)[0]
    # The patient's own, since a blur cannot be told from a view outside the body.
    blur = cv2.GaussianBlur(rendered(0), (0, 0), 12)
    blurred = image(blur, "blurred", PatientID="7A", StudyDate="20260101")
    names[blurred.StudyInstanceUID] = "blurred"
    indexed(archive, blurred)

    def found(source="this", **given):
        results = search(
            archive, frames[source], parse_parameters({"k": 100, "quality": "good"} | given)
        )
        assert frames[source].uid not in [result.sop_instance_uid for result in results]
        return [names[result.study_instance_uid] for result in results]

    return found


@pytest.mark.slow
@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("prior", PRIOR_OF_PATIENT | {"other before"}),
        ("patient", PRIOR_OF_PATIENT),
        ("others", {"other before", "other at once"}),
        ("study", {"this"}),
        ("all", set(EXAMS)),
    ],
)
def test_scopes_and_groups(filled, mode, scope, expected):
    assert sorted(filled(mode=mode, scope=scope)) == sorted(expected)
    frames = filled(mode=mode, scope=scope, group="frame")
    assert sorted(frames) == sorted([*expected, *expected - {"this"}])
    assert list(dict.fromkeys(frames)) == filled(mode=mode, scope=scope)


@pytest.mark.slow
@pytest.mark.parametrize("mode", Mode)
def test_filters_apply_before_the_cut(filled, mode):
    assert filled(mode=mode, scope="others", k=1, date_to="2023-01-01") == ["other before"]
    assert filled(mode=mode, scope="all", k=1, date_from="2024-06-02") == ["mine after"]
    assert filled(mode=mode, scope="all", k=1, device="ACME") == ["other before"]
    assert filled(mode=mode, scope="all", k=1, procedure="lower") == ["other before"]
    assert filled(mode=mode, scope="all", light="dye") == []


@pytest.mark.slow
def test_defaults_depend_on_the_mode(filled):
    assert set(filled(quality="")) == PRIOR_OF_PATIENT | {"other before"}
    assert "blurred" not in filled(quality="", scope="all")
    assert set(filled(quality="", mode="duplicate")) == {*EXAMS, "blurred"}


@pytest.mark.slow
def test_an_exam_of_unknown_time_has_only_sure_priors(filled):
    assert filled("mine undated") == []
    assert filled("mine that day", scope="patient") == ["mine before"]


@pytest.mark.parametrize(
    "given",
    [{"roll": True}, {"distance": "rmse"}, {"date_from": "2024-01-02", "date_to": "2024-01-01"}],
)
def test_parameters_that_would_do_nothing_are_refused(given):
    with pytest.raises(InvalidInputError):
        parse_parameters(given)


def test_a_frame_that_waits_and_a_picture_without_a_worker(archive):
    put(archive, dataset := image())
    with pytest.raises(NotIndexedError, match="yet"):
        search(archive, FrameRef(dataset.SOPInstanceUID), parse_parameters({}))
    with pytest.raises(UnavailableError, match="No worker"):
        search(archive, rendered(0), parse_parameters({}))
