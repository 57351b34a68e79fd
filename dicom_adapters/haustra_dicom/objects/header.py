"""From a Part 10 file to the archive's records."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from haustra.catalog.headers import Header, Instance, Patient, Procedure, Series, Study
from haustra.errors import HaustraError, InvalidInputError
from haustra_dicom.derived.imported_image import derived_uid
from haustra_dicom.derived.provenance import MARKED_IN, is_derived
from haustra_dicom.encoding import sequences, values
from haustra_dicom.encoding.part10 import check_file

_LONGEST = 256
"""Four times what the standard allows in any of these elements."""

_ENDOSCOPE_CLASSES = {
    uid.VLEndoscopicImageStorage,
    uid.VideoEndoscopicImageStorage,
    uid.VLPhotographicImageStorage,
    uid.VideoPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}
_ENDOSCOPE_MODALITIES = {"ES", "OT", "XC", "SC", ""}
_PROCEDURES = {
    Procedure.UPPER: r"gastros[ck]|o?esophag|ösophag|duoden|stomach|\b(o?egd|ogd|ögd|upper)\b",
    Procedure.LOWER: r"[ck]olo(no)?s[ck]op|sigmoid|re[ck]t(um|os)|procto|\b(colon|lower)\b",
}
_WANTED = """
    SOPClassUID SOPInstanceUID StudyDate StudyTime AccessionNumber Modality Manufacturer
    ReferringPhysicianName StudyDescription SeriesDescription ManufacturerModelName
    AnatomicRegionSequence PatientName PatientID IssuerOfPatientID PatientBirthDate PatientSex
    BodyPartExamined StudyInstanceUID SeriesInstanceUID StudyID SeriesNumber InstanceNumber
    PhotometricInterpretation NumberOfFrames Rows Columns BitsAllocated InstitutionName
    ProcedureCodeSequence SeriesDate SeriesTime RequestAttributesSequence
    PerformedProcedureStepStartDate PerformedProcedureStepStartTime
"""
_TAGS = {int(Tag(keyword)) for keyword in ["SpecificCharacterSet", *_WANTED.split()]}
_OWN_UID, _OWN_NUMBER = int(Tag("SOPInstanceUID")), int(Tag("InstanceNumber"))
_MOST_CACHED_BYTES = 16 << 10


class MismatchError(InvalidInputError):
    """A data set that can be read, but does not fit its SOP class or its request."""


def read_header(file: Path | bytes, default_issuer: str = "") -> Header:
    """It refuses a file that is malformed anywhere, and not only in its header."""
    try:
        syntax, elements = check_file(file, _TAGS)
        _, own_uid = elements.pop(_OWN_UID, (b"", b""))
        _, own_number = elements.pop(_OWN_NUMBER, (b"", b""))
        if not elements:
            raise InvalidInputError("The data set cannot be parsed as DICOM")
        small = sum(len(value) for _, value in elements.values()) <= _MOST_CACHED_BYTES
        shared = (_cached if small else _shared)(tuple(elements.items()), syntax, default_issuer)
    except (HaustraError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InvalidInputError("The data set cannot be parsed as DICOM") from error

    if not (instance_uid := _valid_uid(_plain(own_uid), "SOPInstanceUID")):
        raise MismatchError("The data set has no SOP Instance UID")
    instance = replace(shared.instance, uid=instance_uid, number=values.whole(_plain(own_number)))
    # An object that names no study or series is kept as one of its own.
    study, series = shared.study, shared.series
    if not study.uid:
        study = replace(study, uid=derived_uid("study", instance_uid))
    if not series.uid:
        series = replace(series, uid=derived_uid("series", study.uid))
    return Header(shared.patient, study, series, instance)


def _shared(
    elements: tuple[tuple[int, tuple[bytes, bytes]], ...], syntax: str, default_issuer: str
) -> Header:
    """All but what differs between the images of a series. It costs more than storing one."""
    little = syntax != uid.ExplicitVRBigEndian
    raw = (
        RawDataElement(Tag(tag), vr.decode() or None, len(value), value, 0, not vr, little)
        for tag, (vr, value) in elements
    )
    dataset = Dataset({element.tag: element for element in raw})
    return Header(
        _patient(dataset, default_issuer),
        _study(dataset, _uid(dataset, "StudyInstanceUID")),
        _series(dataset, _uid(dataset, "SeriesInstanceUID")),
        _instance(dataset, syntax),
    )


_cached = lru_cache(128)(_shared)


def _plain(value: bytes) -> str:
    return value.decode("latin-1").strip("\0 ")


def _patient(dataset: Dataset, default_issuer: str) -> Patient:
    return Patient(
        issuer=_key(dataset, "IssuerOfPatientID") or default_issuer,
        identifier=_key(dataset, "PatientID"),
        name=_label(dataset, "PatientName"),
        birth_date=values.date(_label(dataset, "PatientBirthDate")),
        sex=_label(dataset, "PatientSex"),
    )


def _study(dataset: Dataset, study_uid: str) -> Study:
    return Study(
        uid=study_uid,
        date=values.date(_label(dataset, "StudyDate")),
        time=values.time(_label(dataset, "StudyTime")),
        accession=_label(dataset, "AccessionNumber"),
        identifier=_label(dataset, "StudyID"),
        description=_label(dataset, "StudyDescription"),
        referrer=_label(dataset, "ReferringPhysicianName"),
        institution=_label(dataset, "InstitutionName"),
        procedure_codes=sequences.as_text(dataset, "ProcedureCodeSequence"),
    )


def _series(dataset: Dataset, series_uid: str) -> Series:
    maker = _label(dataset, "Manufacturer"), _label(dataset, "ManufacturerModelName")
    return Series(
        uid=series_uid,
        modality=_label(dataset, "Modality").upper(),
        number=values.integer(dataset, "SeriesNumber"),
        description=_label(dataset, "SeriesDescription"),
        body_part=_label(dataset, "BodyPartExamined"),
        device=" ".join(maker).strip(),
        procedure=_procedure(dataset),
        date=values.date(_label(dataset, "SeriesDate")),
        time=values.time(_label(dataset, "SeriesTime")),
        step_date=values.date(_label(dataset, "PerformedProcedureStepStartDate")),
        step_time=values.time(_label(dataset, "PerformedProcedureStepStartTime")),
        requests=sequences.as_text(dataset, "RequestAttributesSequence"),
    )


def _procedure(dataset: Dataset) -> str:
    """By the most specific element that names one end of the gut, and not both."""
    for keyword in (
        "BodyPartExamined",
        "AnatomicRegionSequence",
        "SeriesDescription",
        "StudyDescription",
    ):
        said = values.text(dataset, keyword).casefold()
        named = [name for name, words in _PROCEDURES.items() if re.search(words, said)]
        if len(named) == 1:
            return named[0].value
    return ""


def _instance(dataset: Dataset, syntax: str) -> Instance:
    if not (sop_class := _uid(dataset, "SOPClassUID")):
        raise MismatchError("The data set has no SOP Class UID")
    width, height = values.integer(dataset, "Columns"), values.integer(dataset, "Rows")
    indexable = (
        sop_class in _ENDOSCOPE_CLASSES
        and _label(dataset, "Modality").upper() in _ENDOSCOPE_MODALITIES
        and not _label(dataset, "PhotometricInterpretation").startswith("MONOCHROME")
        and not is_derived(*(_label(dataset, key) for key in MARKED_IN))
    )
    # An endoscope's object without an image must fail in sight, not pass as a document.
    is_image = bool(width and height) or indexable
    return Instance(
        uid="",
        sop_class=sop_class,
        transfer_syntax=str(syntax),
        number=None,
        frame_count=max(values.integer(dataset, "NumberOfFrames") or 1, 1) if is_image else 0,
        width=width,
        height=height,
        indexable=indexable,
        bits=values.integer(dataset, "BitsAllocated"),
    )


def _uid(dataset: Dataset, keyword: str) -> str:
    return _valid_uid(values.text(dataset, keyword), keyword)


def _valid_uid(value: str, keyword: str) -> str:
    # Devices do send leading zeros and letters, and nothing here depends on PS3.5 9.1.
    if value and not re.fullmatch(r"\w[\w.-]{0,63}", value, re.ASCII):
        raise MismatchError(f"{keyword} is not a valid UID")
    return value


def _label(dataset: Dataset, keyword: str) -> str:
    return values.text(dataset, keyword)[:_LONGEST]


def _key(dataset: Dataset, keyword: str) -> str:
    """Text that must not be cut short, since two patients could then become one."""
    if len(value := values.text(dataset, keyword)) > _LONGEST:
        raise MismatchError(f"{keyword} is longer than {_LONGEST} characters")
    return value
