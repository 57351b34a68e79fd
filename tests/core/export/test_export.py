"""Cohorts, content and splits of research exports."""

import csv
import gc
import hashlib
import re
from contextlib import closing
from datetime import date
from io import BytesIO
from zipfile import ZipFile, ZipInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import dcmread

from harness import videos
from harness.clinic import mark, stored
from harness.exporting import (
    CORNER,
    PROJECT,
    CornerCleaner,
    add_project,
    contents,
    embedded_only,
    fill,
    patient_in,
    patient_of,
    rows,
    write,
)
from harness.objects import image, multi_frame, rendered
from harness.web import TESTER
from haustra import lesions
from haustra.accounts import Principal, Role
from haustra.cleaning.findings import HeldBack
from haustra.errors import ForbiddenError, InvalidInputError, NotFoundError
from haustra.export import selection
from haustra.export.cohort import parse_order
from haustra.export.entries import size_mm
from haustra.export.gallery import DUPLICATE
from haustra.export.sinks import ZipSink
from haustra.export.splits import OTHER_SPLIT
from haustra.features.image_files import encode_png
from haustra.lesions import Findings, LesionFrame
from haustra.lesions.types import Region
from haustra.lifecycle import corrections
from haustra.lifecycle.patient_details import Details
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_workers.exporting.frames import UNCHECKED, UNREADABLE

pytestmark = pytest.mark.slow

RESEARCHER = Principal("ria", Role.RESEARCHER, account="user 1")
OLD = {"PatientID": patient_in("train"), "PatientBirthDate": "19250607", "PatientSex": "F"}
YOUNG = {"PatientID": patient_in("test"), "PatientBirthDate": "19800101", "StudyDate": "20240815"}
OLYMPUS = {"Manufacturer": "OLYMPUS", "ManufacturerModelName": "CV-190 of Quixley"}
PAGE = np.full((96, 96, 3), 250, np.uint8)


@pytest.fixture(scope="module")
def objects():
    return {
        "polyp": image(0, "first", StudyDate="20220304", **OLD, **OLYMPUS),
        "page": image(PAGE, "first", 2, StudyDate="20220304", **OLD, **OLYMPUS),
        "later": image(1, "second", StudyDate="20230304", **OLD),
        "clip": multi_frame([rendered(2), rendered(3)], "clip", **YOUNG),
    }


@pytest.fixture(scope="module")
def unit(urls, objects, tmp_path_factory):
    """An archive that no test changes, and the folder of its whole export."""
    folder = tmp_path_factory.mktemp("unit")
    archive = open_archive(Settings(data=folder / "data", index_dir=folder / "index", **urls()))
    fill(archive, *objects.values())
    add_project(archive, RESEARCHER.account)
    findings = Findings(segment="sigmoid", histology="adenoma", paris="0-IIa", size="0,8 cm")
    frame = LesionFrame(objects["polyp"].SOPInstanceUID, region=Region(10, 50, 60, 40))
    exam_id = stored(archive, objects["polyp"]).exam_id
    with archive.database.write() as connection:
        lesions.create_lesion(connection, exam_id, findings, [frame])
    mark(archive, objects["later"], size="=HYPERLINK(1)")
    write(archive, folder / "all", dicom=True)
    yield archive, folder / "all"
    archive.database.engine.dispose()


@pytest.fixture
def embedded(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    add_project(archive)
    return archive


def count(archive, who=TESTER, **cohort):
    return selection.count(archive, who, parse_order({"project": PROJECT} | cohort)).frames


def test_each_filter_counts_its_frames(unit, objects):
    archive, folder = unit
    [polyp] = (row for row in rows(folder, "manifest") if row["histology"])
    everything = selection.count(archive, TESTER, parse_order({}))
    assert everything == selection.Count(frames=5, exams=3, patients=2, waiting=0)
    for cohort, frames in [
        ({"date_from": "2023"}, 3),
        ({"date_to": 2022}, 2),
        ({"date_from": "2023-03-04", "date_to": "20230304"}, 1),
        ({"device": "olympus"}, 2),
        ({"device": polyp["device_id"]}, 2),
        ({"lesion": True}, 2),
        ({"lesion": False}, 3),
        ({"lesion": None}, 5),
        ({"histology": "ADENOMA", "segment": "sigmoid", "paris": "0-iia"}, 1),
        ({"histology": "adenoma", "segment": "caecum"}, 0),
        ({"quality": "good", "date_to": "2022"}, 1),
        ({"similar_to": polyp["frame_id"], "similar_count": 3}, 3),
        ({"similar_to": f"{objects['clip'].SOPInstanceUID}/2", "date_from": "2024"}, 2),
    ]:
        assert count(archive, **cohort) == frames, cohort
    with pytest.raises(InvalidInputError, match="date_from is after date_to"):
        count(archive, date_from="2024", date_to="2023")


@embedded_only
def test_a_researcher_cannot_test_a_day_a_uid_or_a_headers_text(unit, objects):
    archive, _ = unit
    assert count(archive, RESEARCHER, date_from="2023", date_to="2023-12-31") == 1
    with pytest.raises(ForbiddenError, match="whole years"):
        count(archive, RESEARCHER, date_from="2023-03-04")
    assert count(archive, device="OLYMPUS CV-190 of Quixley") == 2
    assert count(archive, RESEARCHER, device="OLYMPUS CV-190 of Quixley") == 0
    for uid in objects["polyp"].SOPInstanceUID, "1.2.3":
        with pytest.raises(NotFoundError, match=r"^similar_to: the project has no such frame$"):
            count(archive, RESEARCHER, similar_to=uid)
    with pytest.raises(ForbiddenError, match="someone else"):
        count(archive, Principal("other", Role.RESEARCHER))


def test_the_manifest_tells_each_frames_facts(unit):
    _, folder = unit
    manifest = rows(folder, "manifest")
    first, second = (row for row in manifest if row["split"] == "train")
    assert (first["age"], first["sex"], first["device"]) == (90, "F", "Olympus CV-190")
    assert (first["histology"], first["size_mm"], second["size_mm"]) == ("adenoma", 8, None)
    assert (second["date"] - first["date"]).days == 365 and first["date"] < date(2021, 3, 4)
    assert first["patient_id"] == second["patient_id"] and first["exam_id"] != second["exam_id"]
    clip = [(row["frame_number"], row["age"]) for row in manifest if row["split"] == "test"]
    assert clip == [(1, 44), (2, 44)]
    box = [rows(folder, "lesions")[0][name] for name in ("x", "y", "width", "height")]
    assert box == [0, 50 - CORNER, 70 - CORNER, 40]
    assert [row["reason"] for row in rows(folder, "left_out")] == [HeldBack.NOT_MUCOSA]
    assert f"| 1 | {HeldBack.NOT_MUCOSA} |" in (folder / "README.md").read_text()


@embedded_only
def test_files_arrays_and_checksums_agree(unit):
    _, folder = unit
    files, manifest = contents(folder), rows(folder, "manifest")
    sums = dict(line.split()[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    arrays = {path.stem: np.load(path) for path in folder.glob("features/*.npy")}
    offsets = arrays.pop("keypoint_offsets")
    assert offsets[-1] == len(arrays.pop("keypoints")) == len(arrays.pop("descriptors")) > 0
    assert {len(array) for array in arrays.values()} == {len(manifest), len(offsets) - 1} == {4}
    for row in manifest:
        rgb, mask, depth = (
            np.array(Image.open(folder / row[k])) for k in ("image", "mask", "depth")
        )
        assert (depth > 0).tolist() == (mask == 255).tolist() and not rgb[mask == 0].any()
        square = np.array(Image.fromarray(depth).resize((256, 256)), int)
        assert np.abs(square - arrays["depth_map"][row["row"]])[64:, 64:].mean() < 2
        dataset = dcmread(folder / row["dicom"])
        assert dataset.PatientID == row["patient_id"] and (dataset.pixel_array == rgb).all()
        assert all(row[f"{k}_sha256"] == sums[row[k]] for k in ("image", "mask", "depth", "dicom"))
    assert (rgb.shape[1], rgb.shape[0]) == (row["width"], row["height"])


@embedded_only
def test_no_cell_is_a_formula_and_no_id_a_number(unit):
    for path in unit[1].glob("*.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            assert not any(re.match(r"[=+\-@\t\r]", cell) for cell in row.values())
            assert all(v[0].isalpha() for k, v in row.items() if k.endswith("_id") and v)


@embedded_only
def test_an_export_repeats_in_its_project_and_shares_no_name_with_another(unit, tmp_path):
    archive, folder = unit
    write(archive, tmp_path / "again", dicom=True)
    assert contents(tmp_path / "again") == contents(folder)

    def names(made):
        manifest = rows(made, "manifest")
        headers = (dcmread(made / row["dicom"]) for row in manifest)
        uids = {e.value for header in headers for e in header if e.keyword.endswith("InstanceUID")}
        return uids | {v for row in manifest for k, v in row.items() if k.endswith("_id") and v}

    write(archive, tmp_path / "other", dicom=True, project="other", date_to="2022")
    assert len(names(tmp_path / "other")) == 7 and not names(tmp_path / "other") & names(folder)
    assert not list((archive.settings.data / "exports").iterdir())


def test_nothing_derived_depends_on_what_was_blanked(embedded, tmp_path):
    written = rendered(0).copy()
    written[: 2 * CORNER, : 2 * CORNER : 2] = 255
    pictures = (encode_png(rgb) for rgb in (rendered(0), written))
    fill(embedded, *(image(data, "exam", n, **OLD) for n, data in enumerate(pictures, 1)))
    first, second = write(embedded, tmp_path / "out")
    same = "image_sha256", "mask_sha256", "depth_sha256", "quality", "light"
    assert [first[name] for name in same] == [second[name] for name in same]
    for path in (tmp_path / "out/features").glob("*.npy"):
        if "offsets" not in path.name:
            np.testing.assert_array_equal(*np.split(np.load(path), 2))


def test_a_video_gives_its_key_frames_and_a_users_folder_is_not_swept(embedded, tmp_path):
    fill(embedded, videos.video(videos.scenes((0, 1)), 2 * videos.SCENE, **OLD))
    (folder := tmp_path / "data/exports/mine").parent.mkdir()
    manifest = write(embedded, folder, dicom=True)
    assert [(row["frame_number"] - 1) // videos.SCENE for row in manifest] == [0, 1]
    for site, row in enumerate(manifest):
        rgb = dcmread(folder / row["dicom"]).pixel_array.astype(int)
        assert (
            np.abs(rgb[CORNER:100] - rendered(site)[2 * CORNER : 100 + CORNER, CORNER:]).mean() < 6
        )


def test_a_frame_that_cannot_be_read_or_checked_is_listed(embedded, tmp_path):
    class Failing(CornerCleaner):
        def survey(self, source, rgb):
            assert rgb.min() < 200

    lost, *others = (image(p, "exam", n, **OLD) for n, p in enumerate([0, PAGE, 1], 1))
    fill(embedded, lost, *others)
    embedded.files.path(stored(embedded, lost).sha256).unlink()
    assert [row["position"] for row in write(embedded, tmp_path / "out", Failing)] == [3]
    assert {row["reason"] for row in rows(tmp_path / "out", "left_out")} == {UNREADABLE, UNCHECKED}


def test_no_patient_or_frame_changes_sides(archive, tmp_path):
    def sides(name):
        return {
            r["frame_id"]: (r["patient_id"], r["split"]) for r in write(archive, tmp_path / name)
        }

    add_project(archive)
    trained, tested = image(0, "a", **OLD), image(1, "b", **YOUNG)
    fill(archive, trained, tested)
    before = sides("before")

    renamed = Details(patient_id=patient_in("validation"))
    corrections.correct_patient(archive.database, TESTER, patient_of(archive, trained), renamed)
    fill(archive, image(2, "c", PatientID=patient_in("validation", 1)))
    grown = sides("grown")
    assert before.items() < grown.items() and len({split for _, split in grown.values()}) == 3

    ids = (patient_of(archive, dataset) for dataset in (tested, trained))
    corrections.merge_patients(archive.database, TESTER, *ids)
    assert sides("merged") == {frame: side for frame, side in grown.items() if side[1] != "test"}
    assert [row["reason"] for row in rows(tmp_path / "merged", "left_out")] == [OTHER_SPLIT]


def test_a_duplicate_across_splits_is_dropped_and_the_exported_copy_stays(embedded, tmp_path):
    def copy(site):
        return np.uint8(rendered(site)[4:, :-6] * 0.9)

    fill(embedded, image(0, "test", 1, **YOUNG))
    [early] = write(embedded, tmp_path / "first")
    fill(embedded, image(copy(1), "test", 2, **YOUNG), image(2, "test", 3, **YOUNG))
    fill(embedded, *(image(p, "train", n, **OLD) for n, p in enumerate([copy(0), 1], 1)))
    kept = {(r["split"], r["position"]): r["frame_id"] for r in write(embedded, tmp_path / "out")}
    assert kept.keys() == {("test", 1), ("test", 3), ("train", 2)}
    listed = {(row["reason"], row["duplicate_of"]) for row in rows(tmp_path / "out", "left_out")}
    assert listed == {(DUPLICATE, early["frame_id"]), (DUPLICATE, kept["train", 2])}
    write(embedded, tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


@given(st.integers(1, 200), st.sampled_from(["{} mm", "{}mm", " ~{} MM. ", "ca. {},0 mm"]))
def test_a_size_leaves_only_as_one_length(size, form):
    assert size_mm(form.format(size)) == size
    assert size_mm(f"{size}") is size_mm(f"{form.format(size)}, says Quixley") is None


@given(st.dictionaries(st.from_regex(r"[a-z]{1,5}/[A-Z]{1,9}", fullmatch=True), st.binary()))
def test_a_zip_whose_directory_waited_on_disk_is_read_back(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("zip")
    sink = ZipSink(folder / "export.zip", folder)
    for name, data in files.items():
        sink.add(name, data)
    sink.finish()
    sink.close()
    with ZipFile(BytesIO((folder / "export.zip").read_bytes())) as bundle:
        assert bundle.namelist() == [*files, "SHA256SUMS"]
        assert {name: bundle.read(name) for name in files} == files


def test_a_zip_keeps_no_member_in_memory(tmp_path):
    def members():
        gc.collect()
        return sum(type(each) is ZipInfo for each in gc.get_objects())

    before = members()
    with closing(ZipSink(tmp_path / "export.zip", tmp_path)) as sink:
        for number in range(50):
            sink.add(f"images/{number}", b"pixels")
        assert members() <= before
