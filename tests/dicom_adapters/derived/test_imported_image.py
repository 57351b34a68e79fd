import struct
import subprocess
import zlib
from dataclasses import replace
from datetime import date, datetime
from io import BytesIO

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import ExifTags, Image
from pydicom import dcmread, uid
from pydicom.encaps import get_frame

from haustra.errors import InvalidInputError, TooLargeError, UndecodableError
from haustra.features.image_files import decode_picture, encode_jpeg, encode_png
from haustra_dicom.derived.imported_image import ImportedStudy, wrap_picture
from haustra_dicom.pixels.frames import read_frames

RGB = np.full((17, 33, 3), (200, 80, 60), np.uint8)
RGB[:, 16:] = 40, 90, 210
EXAM = ImportedStudy(
    "1.2.3",
    "P-1",
    "Иванова^Анна",
    "North",
    date(1950, 1, 2),
    datetime.fromisoformat("2024-05-06T07:08:09"),
    "A1",
    "Koloskopie für Kontrolle",
)


def saved(form, mode="RGB", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = BytesIO()
    Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE).save(file, form, **options)
    return file.getvalue()


def unwrapped(folder, dicom):
    (folder / "picture.dcm").write_bytes(dicom)
    return next(read_frames(folder / "picture.dcm", [1]))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2).map(lambda shape: (*shape, 3))))
def test_png_loses_nothing(rgb):
    assert np.array_equal(decode_picture(encode_png(rgb)), rgb)
    assert np.array_equal(Image.open(BytesIO(encode_png(rgb[..., 1]))), rgb[..., 1])


@pytest.mark.parametrize(
    "data",
    [
        encode_jpeg(RGB),
        saved("JPEG", progressive=True),
        saved("JPEG", "CMYK"),
        saved("PNG", "P"),
        saved("PNG", "RGBA"),
        cv2.imencode(".png", RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes(),
    ],
    ids=["baseline", "progressive", "cmyk", "palette", "alpha", "16-bit"],
)
def test_every_colour_form_gives_rgb(data):
    assert np.abs(decode_picture(data)[:, [0, -1]].astype(int) - RGB[:, [0, -1]]).max() <= 5


def test_16_bit_grey_is_scaled_and_transparency_is_black():
    grey = cv2.imencode(".png", np.uint16([[0, 25700, 65535]]))[1].tobytes()
    assert decode_picture(grey).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]
    faded = cv2.imencode(".png", np.uint8([[[200, 200, 200, 0], [200, 200, 200, 51]]]))[1].tobytes()
    assert decode_picture(faded).tolist() == [[[0] * 3, [40] * 3]]


def test_exif_orientation_is_applied():
    turned = decode_picture(saved("JPEG", orientation=6))
    assert np.array_equal(turned, np.rot90(decode_picture(saved("JPEG")), -1))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "neither"),
        (saved("GIF"), "neither"),
        (saved("PNG")[:20], "header"),
        (saved("JPEG")[:-30], "cut short"),
    ],
    ids=["empty", "gif", "png", "jpeg"],
)
def test_what_is_no_picture_is_refused(data, reason):
    with pytest.raises(UndecodableError, match=reason):
        decode_picture(data)


def test_a_huge_picture_is_refused_by_its_header():
    header = b"IHDR" + struct.pack(">II5B", 50000, 50000, 8, 2, 0, 0, 0)
    small = saved("PNG")
    with pytest.raises(TooLargeError, match="50000×50000"):
        decode_picture(small[:12] + header + zlib.crc32(header).to_bytes(4) + small[33:])


def test_a_wrapped_jpeg_is_kept_as_it_is_under_its_exam():
    data = encode_jpeg(RGB)
    dataset = dcmread(BytesIO(wrap_picture(data, EXAM, 4)))
    assert get_frame(dataset.PixelData, 0, number_of_frames=1).rstrip(b"\0") == data
    assert dataset.SOPClassUID == uid.VLEndoscopicImageStorage
    assert (dataset.PatientName, dataset.StudyDescription) == (EXAM.patient_name, EXAM.description)
    assert (dataset.PatientID, dataset.IssuerOfPatientID) == ("P-1", "North")
    assert (dataset.StudyDate, dataset.StudyTime) == ("20240506", "070809")
    assert (dataset.PatientBirthDate, dataset.InstanceNumber) == ("19500102", 4)


@pytest.mark.parametrize(
    "data",
    [
        saved("JPEG"),
        saved("JPEG", subsampling=0),
        saved("JPEG", progressive=True),
        saved("JPEG", keep_rgb=True),
        saved("JPEG", orientation=6),
        saved("JPEG", "L"),
        saved("JPEG", "CMYK"),
        saved("PNG"),
    ],
    ids=["baseline", "444", "progressive", "rgb", "turned", "grey", "cmyk", "png"],
)
def test_wrapping_loses_nothing_for_us_or_for_dcmtk(tmp_path, data):
    expected = decode_picture(data)
    assert np.array_equal(unwrapped(tmp_path, wrap_picture(data, ImportedStudy("1.2.3"))), expected)
    subprocess.run(["dcmj2pnm", "+on", "picture.dcm", "dcmtk.png"], cwd=tmp_path, check=True)
    shown = decode_picture((tmp_path / "dcmtk.png").read_bytes())
    assert np.abs(shown.astype(int) - expected).mean() < 1


def test_bytes_repeat_and_any_change_gives_a_new_instance():
    data = saved("PNG")
    assert wrap_picture(data, EXAM, 1) == wrap_picture(data, replace(EXAM), 1)
    variants = [
        (data, EXAM, 1),
        (data, EXAM, 2),
        (saved("JPEG"), EXAM, 1),
        (data, replace(EXAM, patient_id="P-2"), 1),
    ]
    datasets = [dcmread(BytesIO(wrap_picture(*variant))) for variant in variants]
    assert len({dataset.SOPInstanceUID for dataset in datasets}) == len(variants)
    assert len({dataset.SeriesInstanceUID for dataset in datasets}) == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"study_uid": "../x"}, "UID"),
        ({"patient_id": "a\\b"}, "backslash"),
        ({"accession": "1" * 17}, "16 characters"),
    ],
)
def test_an_exam_that_dicom_cannot_hold_is_refused(change, reason):
    with pytest.raises(InvalidInputError, match=reason):
        wrap_picture(saved("PNG"), replace(EXAM, **change))


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_picture_is_refused_or_wrapped_readably(tmp_path, form):
    intact = saved(form, orientation=1)

    @given(st.dictionaries(st.integers(0, len(intact) - 1), st.integers(0, 255), max_size=3))
    def check(changes):
        data = bytes(changes.get(at, byte) for at, byte in enumerate(intact))
        try:
            dicom = wrap_picture(data, EXAM)
        except (UndecodableError, TooLargeError):
            return
        assert np.array_equal(unwrapped(tmp_path, dicom), decode_picture(data))

    check()
