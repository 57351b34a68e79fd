"""Pseudonyms, shifted dates, the allow-list, and the DICOM objects that are built from them."""

import subprocess
from dataclasses import replace
from datetime import date, timedelta
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread, uid

from harness import identified, objects
from haustra.errors import InvalidInputError
from haustra.export import allowed_headers
from haustra.export.pseudonyms import Pseudonyms, age
from haustra.features.image_files import encode_jpeg
from haustra_dicom.derived.deidentified import Identity, deidentified

NAMES, OTHER_PROJECT = Pseudonyms(bytes(32)), Pseudonyms(bytes(range(32)))
RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
BARE = Identity(NAMES.name("patient", 1), *(NAMES.uid(kind, 1) for kind in "abc"))
FULL = replace(
    BARE,
    day=date(2019, 3, 4),
    age=97,
    sex="female",
    device=f"OLYMPUS cv190 {identified.TEXT}",
    series_number=1,
    instance_number=2,
)
ALLOWED = {
    *("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "ImageType"),
    *("PatientName", "PatientID", "PatientSex", "PatientAge", "StudyDate", "Modality"),
    *("Manufacturer", "ManufacturerModelName", "SeriesNumber", "InstanceNumber"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("BurnedInAnnotation", "LongitudinalTemporalInformationModified", "LossyImageCompression"),
    *("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
}

keys = st.lists(st.text(), max_size=3)
days = st.dates(date(1880, 1, 1), date(2100, 1, 1))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return objects.saved(tmp_path_factory.mktemp("source"), identified.image(encode_jpeg(RGB)))[0]


def claims(dataset):
    return {item.CodeValue for item in dataset.DeidentificationMethodCodeSequence}


@given(keys, keys)
def test_pseudonyms_are_stable_within_a_project_and_differ_between_projects(key, other):
    for make in Pseudonyms.name, Pseudonyms.uid, Pseudonyms.fraction:
        made = make(NAMES, "patient", *key)
        assert (made == make(Pseudonyms(bytes(32)), "patient", *other)) == (key == other)
        assert made == make(Pseudonyms(bytes(32)), "patient", *key)
        assert made not in (make(OTHER_PROJECT, "patient", *key), make(NAMES, "project", *key))
    assert uid.UID(NAMES.uid("study", *key)).is_valid
    assert NAMES.name("patient", "ab", "c") != NAMES.name("patient", "a", "bc")


def test_a_secret_is_long_and_is_never_shown():
    with pytest.raises(InvalidInputError):
        Pseudonyms(b"short")
    assert repr(OTHER_PROJECT) == "Pseudonyms()"


@given(days, days, keys)
def test_a_patients_dates_all_move_back_by_one_shift(first, second, patient):
    shift, same = (day - NAMES.shifted(f"{day:%Y%m%d}", *patient) for day in (first, second))
    assert shift == same
    assert timedelta(366) <= shift <= timedelta(3652)


def test_shifts_differ_between_patients_and_between_projects():
    shifted = [names.shifted("20240115", n) for names in (NAMES, OTHER_PROJECT) for n in range(50)]
    assert len(set(shifted)) > 90


@pytest.mark.parametrize("day", ["", "00010101", "20241301", "yesterday"])
def test_what_is_no_date_gives_no_date_and_no_age(day):
    assert NAMES.shifted(day, 1) is age(day, "20240115") is age("19500101", day) is None


@given(days.filter(lambda day: (day.month, day.day) != (2, 29)), st.integers(1, 120))
def test_ages_turn_on_the_birthday_and_stop_at_ninety(born, years):
    birthday = born.replace(year=born.year + years)
    assert age(f"{born:%Y%m%d}", f"{birthday:%Y%m%d}") == min(years, 90)
    assert age(f"{born:%Y%m%d}", f"{birthday - timedelta(1):%Y%m%d}") == min(years - 1, 90)


@given(st.sampled_from(["", "Olympus ", "FUJINON ", "pentax EPK i7010 "]), st.text())
def test_no_typed_text_passes_the_allow_list(maker, typed):
    assert str(allowed_headers.device(f"{maker}{typed} {identified.ID}")) in {
        *("", "Olympus", "Fujifilm", "Pentax EPK-i7010")
    }
    assert allowed_headers.sex(typed) in {"", "M", "F", "O"}


def test_an_object_holds_only_what_is_allowed(source):
    assert identified.found_in(source.read_bytes())
    data = deidentified(RGB, FULL, source)
    dataset = dcmread(BytesIO(data))
    assert not identified.found_in(data)
    assert {element.keyword for element in dataset if not element.is_empty} == ALLOWED
    assert data == deidentified(RGB, FULL, source)
    assert (dataset.pixel_array == RGB).all()
    assert (dataset.PatientAge, dataset.PatientSex, dataset.StudyDate) == ("090Y", "F", "20190304")
    assert (dataset.Manufacturer, dataset.ManufacturerModelName) == ("Olympus", "CV-190")


def test_an_object_claims_only_what_applies_to_it(source):
    full, bare = (dcmread(BytesIO(deidentified(RGB, one, source))) for one in (FULL, BARE))
    assert claims(full) == {"113100", "113101", "113107", "113108"}
    assert claims(bare) == {"113100", "113101"}
    assert full.LongitudinalTemporalInformationModified == "MODIFIED"
    assert bare.LongitudinalTemporalInformationModified == "REMOVED"


def test_earlier_loss_and_the_shape_of_pixels_are_passed_on(source, tmp_path):
    lossless = objects.multi_frame(
        [RGB, RGB], LossyImageCompression="00", PixelAspectRatio=[15, 16]
    )
    from_jpeg, from_raw = (
        dcmread(BytesIO(deidentified(RGB, BARE, path)))
        for path in (source, *objects.saved(tmp_path, lossless))
    )
    assert (from_jpeg.LossyImageCompression, from_raw.LossyImageCompression) == ("01", "00")
    assert from_raw.PixelAspectRatio == [15, 16]


@pytest.mark.parametrize("identity", [FULL, BARE])
def test_dciodvfy_finds_no_error(source, identity, tmp_path):
    (path := tmp_path / "frame.dcm").write_bytes(deidentified(RGB, identity, source))
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "VLEndoscopicImage" in said
    assert "Error" not in said
