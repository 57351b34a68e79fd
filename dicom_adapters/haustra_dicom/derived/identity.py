"""A derived object's patient and study: the catalogue's values, made fit for the standard.

They are never copied from the source's header, which may be wrong or since corrected.
"""

from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any

from pydicom import Dataset, uid

from haustra.pacs.results.sources import Filing
from haustra_dicom.derived import provenance
from haustra_dicom.derived.imported_image import derived_uid

_SHORT, _LONG = 16, 64
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}


@dataclass(frozen=True)
class Edition:
    """One state of a result. Objects of one edition have the same UIDs and bytes."""

    digest: str
    made_at: datetime

    def uid(self, *parts: object) -> uid.UID:
        return derived_uid("result", self.digest, self.made_at.isoformat(), *parts)


def common_arguments(filing: Filing, edition: Edition) -> dict[str, Any]:
    """For highdicom's constructors."""
    return {
        "study_instance_uid": filing.study_uid,
        "manufacturer": provenance.MANUFACTURER,
        "manufacturer_model_name": provenance.MODEL,
        "software_versions": version("haustra"),
        "content_date": edition.made_at.date(),
        "content_time": edition.made_at.time(),
        "transfer_syntax_uid": uid.ExplicitVRLittleEndian,
    }


def identify(dataset: Dataset, filing: Filing) -> None:
    """Set after construction, since highdicom quotes a name that it doubts in a warning."""
    texts = {
        "PatientName": _name(filing.patient_name),
        "PatientID": filing.patient_id,
        "PatientBirthDate": _date(filing.birth_date),
        "PatientSex": _SEXES.get(filing.sex.upper(), ""),
        "StudyDate": _date(filing.date),
        "StudyTime": filing.time[:4]
        + min(filing.time[4:], "59"),  # Validators refuse a leap second.
        "AccessionNumber": _whole(filing.accession, _SHORT),
        "StudyID": _whole(filing.dicom_study_id, _SHORT),
        "ReferringPhysicianName": _name(filing.referrer),
    }
    optional = {
        "IssuerOfPatientID": filing.issuer,
        "StudyDescription": _cut(filing.description.replace("\\", "/"), _LONG),
    }
    texts |= {keyword: text for keyword, text in optional.items() if text}
    if not "".join(texts.values()).isascii():
        dataset.SpecificCharacterSet = "ISO_IR 192"
    for keyword, text in texts.items():
        setattr(dataset, keyword, text)
    dataset.InstanceCreationDate = dataset.ContentDate
    dataset.InstanceCreationTime = dataset.ContentTime


def _name(name: str) -> str:
    """PS3.5 6.2.1: at most three groups of five components."""
    groups = ["^".join(group.split("^")[:5]) for group in name.replace("\\", " ").split("=")[:3]]
    # Validators count the bytes of the whole value, where the standard counts a group's letters.
    while len(groups) > 1 and (not groups[0] or len("=".join(groups).encode()) > _LONG):
        groups.pop(-1 if groups[0] else 0)
    return _cut("=".join(groups), _LONG)


def _date(date: str) -> str:
    """Devices write year 1 or 9999 for a date that they do not know."""
    return date if date.startswith(("1", "2")) else ""


def _whole(text: str, longest: int) -> str:
    """An identifier, or nothing where it does not fit."""
    return text if "\\" not in text and len(text.encode()) <= longest else ""


def _cut(text: str, longest: int) -> str:
    return text.encode()[:longest].decode(errors="ignore")
