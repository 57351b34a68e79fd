"""What the archive knows of an object from its header. Absent text is the empty string."""

from dataclasses import dataclass
from enum import StrEnum


class Procedure(StrEnum):
    UPPER = "upper"
    LOWER = "lower"


@dataclass(frozen=True)
class Patient:
    issuer: str
    identifier: str
    name: str
    """In DICOM's form, Family^Given."""
    birth_date: str
    """YYYYMMDD."""
    sex: str


@dataclass(frozen=True)
class Study:
    uid: str
    date: str
    """YYYYMMDD."""
    time: str
    """HHMMSS."""
    accession: str
    identifier: str
    description: str
    referrer: str
    institution: str = ""
    procedure_codes: str = ""
    """The items of ProcedureCodeSequence, as a JSON list of texts by keyword."""


@dataclass(frozen=True)
class Series:
    uid: str
    modality: str
    number: int | None
    description: str
    body_part: str
    device: str
    """The manufacturer and the model."""
    procedure: str
    """A `Procedure`, where the header tells."""
    date: str = ""
    time: str = ""
    step_date: str = ""
    """When the performed procedure step began."""
    step_time: str = ""
    requests: str = ""
    """The items of RequestAttributesSequence, as a JSON list of texts by keyword."""


@dataclass(frozen=True)
class Instance:
    uid: str
    sop_class: str
    transfer_syntax: str
    number: int | None
    frame_count: int
    """0 for an object that is no image."""
    width: int | None
    height: int | None
    indexable: bool
    """Whether its frames may be an endoscope's."""
    bits: int | None = None
    """Allocated for each sample."""


@dataclass(frozen=True)
class Header:
    patient: Patient
    study: Study
    series: Series
    instance: Instance


@dataclass(frozen=True)
class FrameRef:
    """A frame as users name it."""

    uid: str
    number: int = 1
    sha256: str | None = None
    """Picks among instances that share the UID; without it, the first received is meant."""


@dataclass(frozen=True)
class AnyFrame(FrameRef):
    """As a search's subject, a clip's frame need not be indexed: a worker then measures it."""


@dataclass(frozen=True)
class StudyRef:
    """A whole study, by its id in the catalogue."""

    study_id: int
