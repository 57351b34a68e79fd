"""Asking for similar frames with C-FIND."""

import os
import re
import subprocess

import pytest
from pydicom import Dataset, uid

from harness import ROOT, dcmtk
from harness.in_process import indexed, put
from harness.listening import listening
from harness.objects import image, rendered
from harness.similar_find import find_similar, with_keys
from haustra.catalog.headers import FrameRef
from haustra.search.engine import search
from haustra.search.parameters import Parameters, choices, parse_parameters
from haustra_dicom.query import similarity

PAGE = (ROOT / "docs/reference/queries.md").read_text()
QUERY = "1.9.2.0"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    def visit(number, site):
        named = {"SOPInstanceUID": f"1.9.{number}.{site}", "StudyDate": f"202{number}0101"}
        return image(rendered(site, number - 1), f"visit {number}", PatientID="P1", **named)

    with listening(tmp_path_factory.mktemp("similar")) as opened:
        indexed(opened, visit(1, 0), visit(1, 1), visit(2, 0))
        put(opened, visit(3, 0))
        yield opened


def test_every_search_parameter_has_a_documented_key():
    names = [name for _, name in similarity.ASKED.values()]
    assert {*names} - {"uid", "frame", "sha256"} == {*Parameters.model_fields}
    for element, (vr, _) in (similarity.ASKED | similarity.ANSWERED).items():
        assert f"| `xx{element:02X}` | {vr} |" in PAGE


def test_every_parameter_and_value_arrives():
    given = [
        {"k": "7", "date_from": "2024-01-31", "date_to": "2024-02-29", "region": "1,2,64,48"},
        {"device": "Maker Model-1", "roll": "yes"},
        *(
            {name: term.value}
            for name, field in Parameters.model_fields.items()
            for term in choices(field)
        ),
    ]
    for parameters in ({"mode": "topology"} | each for each in given):
        frame, read = similarity.read_question(with_keys(Dataset(), "1.2", frame=3, **parameters))
        assert (frame, read) == (FrameRef("1.2", 3), parse_parameters(parameters))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["combined", "topology"])
def test_the_answers_are_those_of_the_search(archive, mode):
    asked = {"mode": mode, "group": "frame", "quality": "any", "date_to": "2021-12-31"}
    results = search(archive, FrameRef(QUERY), parse_parameters(asked))
    answers, status = find_similar(archive.settings.dicom_port, QUERY, **asked)
    assert (status, len(answers)) == (0, 2)
    for rank, (answer, result) in enumerate(zip(answers, results, strict=True), 1):
        block = answer.private_block(0x4855, "HAUSTRA")
        assert answer.SOPInstanceUID == result.sop_instance_uid
        assert (block[0x10].value, block[0x12].value, block[0x19].value) == (rank, 1, "YES")
        assert block[0x11].value == pytest.approx(result.score)
        assert (0x13 in block, 0x15 in block) == (mode == "topology", mode == "combined")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("instance", "parameters", "status"),
    [
        ("1.2.3", {}, 0xC001),
        (QUERY, {"frame": 2}, 0xC001),
        ("1.9.3.0", {}, 0xC002),
        (QUERY, {"scope": "others"}, 0x0000),
        (QUERY, {"mode": "nonsense"}, 0xA900),
        (QUERY, {"k": 1001}, 0xA900),
        ("", {}, 0xA900),
    ],
)
def test_unknown_unindexed_and_unmatched_differ(archive, instance, parameters, status):
    assert find_similar(archive.settings.dicom_port, instance, **parameters) == ([], status)


def test_a_key_that_does_not_exist_is_refused():
    keys = with_keys(Dataset(), "1.2")
    keys.private_block(0x4855, "HAUSTRA").add_new(0x7F, "CS", "X")
    with pytest.raises(Exception, match=r"no key \(4855,xx7F\)"):
        similarity.read_question(keys)


@pytest.mark.slow
def test_the_findscu_line_of_the_page(archive, tmp_path):
    [script] = [block for block in re.findall(r"```sh\n(.*?)```", PAGE, re.S) if "4855" in block]
    script = script.replace("localhost 11112", f"127.0.0.1 {archive.settings.dicom_port}")
    environment = os.environ | {"PATH": f"{dcmtk.PROGRAMS}:/bin", "INSTANCE_UID": QUERY}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    first = done.stderr.partition("Find Response: 1 (Pending)")[2]
    assert re.search(r"\(0008,0018\) UI \[1\.9\.1\.0", first), done.stderr
    assert "(0010,0020) LO [P1]" in first and "(4855,1010) IS [1 ]" in first
    assert uid.UID(similarity.SIMILAR_FRAMES_FIND) in PAGE
