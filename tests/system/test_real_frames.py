"""Real frames and real DICOM files, through DCMTK and a running server."""

import csv
import hashlib
from io import BytesIO

import numpy as np
from PIL import Image
from pydicom import dcmread, uid

from harness import dcmtk
from harness.deployment import Deployment
from harness.objects import image
from harness.similar_find import find_similar
from haustra_dicom.pixels.frames import read_frames

SYNTAX_OPTIONS = {
    uid.ImplicitVRLittleEndian: "-xi",
    uid.ExplicitVRLittleEndian: "-xe",
    uid.ExplicitVRBigEndian: "-xb",
    uid.JPEGBaseline8Bit: "-xy",
    uid.JPEGLosslessSV1: "-xs",
    uid.JPEG2000Lossless: "-xv",
    uid.JPEG2000: "-xw",
    uid.RLELossless: "-xr",
}


def clinicdb(test_data, sequences, offsets):
    """Neighbouring frames, which share a view."""
    with (test_data / "clinicdb" / "sequences.csv").open() as file:
        rows = list(csv.DictReader(file))
    for sequence in list(dict.fromkeys(row["sequence"] for row in rows))[:sequences]:
        names = [row["file"] for row in rows if row["sequence"] == sequence]
        for name in (names[offset] for offset in offsets):
            yield sequence, image((test_data / "clinicdb" / "images" / name).read_bytes(), name)


def assert_own_sequence_comes_first(server, frames):
    sequence_of = {dataset.SOPInstanceUID: sequence for sequence, dataset in frames}
    server.store(*(dataset for _, dataset in frames))
    server.settle()
    for sequence, dataset in frames:
        results = server.similar(dataset, scope="all", group="frame")
        found, _ = find_similar(
            server.dicom_port, dataset.SOPInstanceUID, scope="all", group="frame"
        )
        assert [answer.SOPInstanceUID for answer in found] == [
            r["sop_instance_uid"] for r in results
        ]
        assert sequence_of.get(found[0].SOPInstanceUID) == sequence


def test_clinicdb_frames_find_their_own_sequence(server, test_data):
    assert_own_sequence_comes_first(server, list(clinicdb(test_data, 6, [2, 3])))


def test_the_same_with_dpt(test_data, tmp_path):
    with Deployment(tmp_path, depth_model="dpt") as deployment:
        deployment.add_peer()
        assert_own_sequence_comes_first(deployment.start(), list(clinicdb(test_data, 2, [2, 3])))


def test_every_dicom_file_is_stored_and_shown(server, test_data):
    """That `read_frames` gives the right colours is tested apart; here they must arrive intact."""
    files = sorted((test_data / "dicom").iterdir())
    syntaxes = {
        path: dcmread(path, stop_before_pixels=True).file_meta.TransferSyntaxUID for path in files
    }
    for syntax, option in SYNTAX_OPTIONS.items():
        if batch := [path for path in files if syntaxes[path] == syntax]:
            dcmtk.store(server.dicom_port, *batch, options=[option])
    # DCMTK 3.6.7 cannot send HTJ2K.
    server.run("import", *(path for path in files if syntaxes[path] not in SYNTAX_OPTIONS))
    assert server.settle()["failed"] == 0

    def digest(rgb):
        return hashlib.sha256(np.ascontiguousarray(rgb)).hexdigest()

    shown = set()
    for entry in server.get("/instances", limit=1000).json()["items"]:
        path = f"/instances/{entry['sop_instance_uid']}/frames/1/image.png"
        answer = server.get(path, sha256=entry["sha256"])
        shown.add((entry["sop_instance_uid"], digest(Image.open(BytesIO(answer.content)))))
    for path in files:
        assert (dcmread(path).SOPInstanceUID, digest(*read_frames(path, [1]))) in shown, path.name
