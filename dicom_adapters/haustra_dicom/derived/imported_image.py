"""Wrap a JPEG or PNG picture as a VL Endoscopic Image (PS3.3 A.32.1)."""

import hashlib
import unicodedata
import uuid
from dataclasses import astuple, dataclass
from datetime import date, datetime
from io import BytesIO

from PIL import ExifTags
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from haustra.arrays import U8
from haustra.errors import InvalidInputError, TooLargeError
from haustra.features.image_files import decode_picture, open_picture
from haustra_dicom.encoding.codestreams import BASELINE, parse_jpeg

_LONGEST_SIDE = 0xFFFF
_BLANK = (
    "PatientSex",
    "ReferringPhysicianName",
    "StudyID",
    "Laterality",
    "Manufacturer",
    "PatientOrientation",
    "AcquisitionContextSequence",
)
"""Required to be present, and not known of a picture."""


@dataclass(frozen=True)
class ImportedStudy:
    """The study and patient under which pictures are filed."""

    study_uid: str
    patient_id: str = ""
    patient_name: str = ""
    """As DICOM writes it: Family^Given."""
    issuer: str = ""
    birth_date: date | None = None
    taken: datetime | date | None = None
    """The study's start in the unit's local time, or only its day."""
    accession: str = ""
    description: str = ""


def wrap_picture(data: bytes, study: ImportedStudy, number: int | None = None) -> bytes:
    """A Part 10 file that holds the picture with no further loss, as instance `number` of `study`.

    The same arguments give the same bytes, and any others give another SOP Instance UID.
    """
    rgb = decode_picture(data)
    dataset = describe(study)
    dataset.InstanceNumber = number
    dataset.SeriesInstanceUID = derived_uid("series", study.study_uid)
    digest = hashlib.sha256(data).hexdigest()
    dataset.SOPInstanceUID = derived_uid("picture", digest, *astuple(study), number)
    _add_pixels(dataset, data, rgb)
    return encode(dataset)


def encode(dataset: Dataset) -> bytes:
    """A described data set with its pixels, as a Part 10 file."""
    # pydicom's defaults name its own version, so an upgrade would change the bytes.
    dataset.file_meta.ImplementationClassUID = derived_uid("implementation")
    dataset.file_meta.ImplementationVersionName = "HAUSTRA"
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def derived_uid(*parts: object) -> uid.UID:
    """A UID under 2.25 (PS3.5 B.2) that depends on nothing but the text of `parts`."""
    name = "\0".join(map(str, ("haustra", *parts)))
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}")


def describe(study: ImportedStudy) -> Dataset:
    """All of a picture's data set but its series' UID, its own UID and number, and its pixels."""
    if len(study.study_uid) > 64 or not uid.RE_VALID_UID.fullmatch(study.study_uid):
        raise InvalidInputError("The study's UID is not a valid DICOM UID.")
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    for keyword in _BLANK:
        setattr(dataset, keyword, None)
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = uid.VLEndoscopicImageStorage
    dataset.ImageType = ["ORIGINAL", "PRIMARY"]
    dataset.Modality = "ES"
    dataset.SeriesNumber = 1
    dataset.PatientID = _text(study.patient_id, "patient ID", 64)
    dataset.PatientName = _text(study.patient_name, "patient's name", 64)
    dataset.IssuerOfPatientID = _text(study.issuer, "issuer", 64)
    dataset.PatientBirthDate = f"{study.birth_date:%Y%m%d}" if study.birth_date else ""
    dataset.StudyInstanceUID = study.study_uid
    dataset.StudyDate = f"{study.taken:%Y%m%d}" if study.taken else ""
    dataset.StudyTime = f"{study.taken:%H%M%S}" if isinstance(study.taken, datetime) else ""
    dataset.AccessionNumber = _text(study.accession, "accession number", 16)
    dataset.StudyDescription = _text(study.description, "description", 64)
    return dataset


def _text(value: str, name: str, longest: int) -> str:
    """PS3.5 6.2: a backslash would split the value in two."""
    if len(value) > longest:
        raise InvalidInputError(f"The {name} is longer than DICOM's {longest} characters.")
    if any(letter == "\\" or unicodedata.category(letter) in ("Cc", "Cs") for letter in value):
        raise InvalidInputError(f"The {name} holds a backslash or a control character.")
    return value


def add_rgb(dataset: Dataset, rgb: U8) -> None:
    """Make an (H, W, 3) picture the data set's pixels, uncompressed."""
    if max(rgb.shape) > _LONGEST_SIDE:
        raise TooLargeError(f"DICOM cannot hold a picture with a side over {_LONGEST_SIDE} pixels.")
    dataset.Rows, dataset.Columns, dataset.SamplesPerPixel = rgb.shape
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
    dataset.PixelRepresentation = dataset.PlanarConfiguration = 0
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.PhotometricInterpretation = "RGB"
    dataset.add_new("PixelData", "OB", rgb.tobytes())


def _add_pixels(dataset: Dataset, data: bytes, rgb: U8) -> None:
    add_rgb(dataset, rgb)
    picture = open_picture(data)
    dataset.LossyImageCompression = "01" if picture.format == "JPEG" else "00"
    if picture.format == "JPEG":
        dataset.LossyImageCompressionMethod = "ISO_10918_1"
        dataset.LossyImageCompressionRatio = f"{rgb.size / len(data):.2f}"
    # DICOM viewers ignore EXIF, so a picture that it turns is stored upright, uncompressed.
    upright = picture.format == "JPEG" and picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if upright and _is_baseline_ycbcr(data):
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.add_new("PixelData", "OB", encapsulate([data]))


def _is_baseline_ycbcr(data: bytes) -> bool:
    """The only colour JPEG that the VL Image module allows (PS3.3 C.8.12.1.1.1)."""
    stream = parse_jpeg(data)
    return stream.process == BASELINE and stream.components == 3 and stream.colour != "RGB"
