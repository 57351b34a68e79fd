"""A DICOM disc's previews say nothing of their patient, so they must not become an exam."""

import pytest

from harness.lesions import read
from harness.objects import encoded, rendered
from harness.records import ANNA, haustra, still
from haustra.catalog import lookup
from haustra.features.image_files import encode_jpeg


@pytest.fixture(params=["DICOMDIR", "dicomdir", "DicomDir"])
def disc(request, tmp_path):
    root = tmp_path / "media/disc"
    for folder in "DICOM", "IHE_PDI/IMAGES":
        (root / folder).mkdir(parents=True)
    (root / request.param).touch()
    (root / "DICOM/IM1").write_bytes(encoded(still(ANNA, "a")))
    (root / "IHE_PDI/IMAGES/1.JPG").write_bytes(encode_jpeg(rendered(0)))
    (root / "IHE_PDI/clip.avi").touch()
    return root


def patient_ids(archive):
    return sorted(exam.patient_id for exam in read(archive, lookup.list_studies, limit=9))


def test_previews_are_skipped_and_named_however_the_disc_is_given(embedded, disc):
    for paths in [disc], [disc.parent], [disc / "IHE_PDI"], list(disc.iterdir()):
        said = haustra(embedded.settings, "import", *paths)
        assert "1.JPG: Skipped" in said and "clip.avi: Skipped" in said and "2 skipped" in said
        assert patient_ids(embedded) == [ANNA["PatientID"]]


def test_other_pictures_are_taken_and_so_are_previews_whose_patient_is_given(embedded, disc):
    (disc.parent / "still.jpg").write_bytes(encode_jpeg(rendered(1)))
    haustra(embedded.settings, "import", disc.parent)
    haustra(embedded.settings, "import", disc / "IHE_PDI/IMAGES", "--patient-id", "P7")
    assert patient_ids(embedded) == ["", ANNA["PatientID"], "P7"]
