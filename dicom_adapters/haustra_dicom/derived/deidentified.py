"""A cleaned frame as a de-identified VL Endoscopic Image (PS3.15 E.1).

The object is built from nothing, so what is not named here cannot be in it.
"""

from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.tag import Tag

from haustra.arrays import U8
from haustra.export import allowed_headers
from haustra.export.pseudonyms import OLDEST
from haustra_dicom.derived.imported_image import ImportedStudy, add_rgb, describe, encode
from haustra_dicom.encoding import values
from haustra_dicom.encoding.part10 import open_header
from haustra_dicom.pixels.aspect import pixel_aspect

_LOSSY = Tag("LossyImageCompression")
_LOSSLESS = {
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
}
# PS3.16 CID 7050.
_PROFILE = "113100", "Basic Application Confidentiality Profile"
_CLEAN_PIXELS = "113101", "Clean Pixel Data Option"
_MODIFIED_DATES = "113107", "Retain Longitudinal Temporal Information Modified Dates Option"
_CHARACTERISTICS = "113108", "Retain Patient Characteristics Option"


@dataclass(frozen=True)
class Identity:
    """A frame's place in an export. Names, UIDs, the day and the age come from `pseudonyms`."""

    patient: str
    study_uid: str
    series_uid: str
    instance_uid: str
    day: date | None = None
    """The study's, shifted."""
    age: int | None = None
    sex: str = ""
    device: str = ""
    """This and `sex` are as the archive has them, and only what `allowed` lists is written."""
    series_number: int | None = None
    instance_number: int | None = None
    """Counted by the export. The sender's own numbers may be anything, such as an ID."""


def deidentified(rgb: U8, identity: Identity, source: Path) -> bytes:
    """A Part 10 file of a cleaned (H, W, 3) picture. The same arguments give the same bytes.

    All that is read of `source`, the stored object, is the shape of its pixels and whether they
    were ever compressed with loss.
    """
    study = ImportedStudy(
        identity.study_uid, identity.patient, f"{identity.patient}^", taken=identity.day
    )
    dataset = describe(study)
    del dataset.IssuerOfPatientID, dataset.StudyDescription, dataset.SpecificCharacterSet
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = identity.series_uid, identity.instance_uid
    dataset.SeriesNumber, dataset.InstanceNumber = identity.series_number, identity.instance_number
    dataset.PatientSex = allowed_headers.sex(identity.sex)
    if identity.age is not None:
        dataset.PatientAge = f"{min(identity.age, OLDEST):03d}Y"
    device = allowed_headers.device(identity.device)
    dataset.Manufacturer = device.manufacturer
    if device.model:
        dataset.ManufacturerModelName = device.model
    _add_claims(dataset)
    add_rgb(dataset, rgb)
    dataset.LossyImageCompression = "01" if _was_lossy(source) else "00"
    if (aspect := Fraction(pixel_aspect(source)).limit_denominator(64)) != 1:
        dataset.PixelAspectRatio = [aspect.denominator, aspect.numerator]
    return encode(dataset)


def _add_claims(dataset: Dataset) -> None:
    """An option is claimed only where it applies to this object."""
    options = [_PROFILE, _CLEAN_PIXELS]
    methods = ["Haustra: header rebuilt from an allow-list", "Field of view only, writing blanked"]
    if dataset.StudyDate:
        options.append(_MODIFIED_DATES)
        methods.append("Dates shifted by patient, times removed")
    if dataset.PatientSex or "PatientAge" in dataset:
        options.append(_CHARACTERISTICS)
        methods.append(f"Ages from {OLDEST} given as {OLDEST}")
    dataset.PatientIdentityRemoved = "YES"
    dataset.BurnedInAnnotation = "NO"
    dataset.LongitudinalTemporalInformationModified = "MODIFIED" if dataset.StudyDate else "REMOVED"
    dataset.DeidentificationMethod = methods
    dataset.DeidentificationMethodCodeSequence = [_code(*option) for option in options]


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", meaning
    return item


def _was_lossy(source: Path) -> bool:
    """PS3.3 C.7.6.1.1.5: once so, an image and all that is derived from it say so."""
    with open_header(source, [_LOSSY], before=_LOSSY + 1) as opened:
        return opened.syntax not in _LOSSLESS or values.text(opened.header, _LOSSY) == "01"
