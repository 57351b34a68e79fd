"""A lesion as it is entered, and as it is read back."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from haustra.catalog.headers import FrameRef
from haustra.lesions.terms import Histology, Paris, Segment

MAX_NUMBER = 999
MAX_LABEL = 200
MAX_TEXT = 4000


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text.replace("\r\n", "\n")


Label = Annotated[str, Field(max_length=MAX_LABEL), AfterValidator(_storable)]
_Text = Annotated[str, Field(max_length=MAX_TEXT), AfterValidator(_storable)]


class Findings(BaseModel):
    """What is entered about a lesion. A change touches only the fields that it names."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    number: int | None = Field(
        None, ge=1, le=MAX_NUMBER, description="Within the exam. By default, the next one."
    )
    segment: Segment | None = None
    size: Label = Field("", description="As the clinician gives it. It is never measured.")
    paris: Paris | None = None
    histology: Histology | None = Field(
        None, description="`other` if there are words and no category."
    )
    histology_text: _Text = Field("", description="The lab's own words.")
    histology_source: Label = Field("", description="Such as the lab's report number.")
    specimen: Label = Field("", description="The label of the jar.")
    note: _Text = ""

    @field_validator("number", "segment", "paris", "histology", mode="before")
    @classmethod
    def _blank_is_none(cls, value: object) -> object:
        return None if value == "" else value


@dataclass(frozen=True)
class Region:
    """A box in the frame's pixels."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class LesionFrame:
    sop_instance_uid: Label
    frame_number: int = 1
    sha256: Label | None = None
    """Only for an instance whose UID an earlier one has."""
    region: Region | None = None

    @property
    def frame(self) -> FrameRef:
        return FrameRef(self.sop_instance_uid, self.frame_number, self.sha256)


@dataclass(frozen=True)
class LinkedLesion:
    """The same site in another exam of the patient."""

    id: int
    exam_id: int
    study_date: str
    number: int
    histology: Histology | None
    histology_text: str
    histology_source: str


@dataclass(frozen=True)
class Lesion:
    id: int
    exam_id: int
    study_instance_uid: str
    study_date: str
    number: int
    revision: int
    """Rises with each change to the findings, the frames, their regions or the links."""
    segment: Segment | None
    size: str
    paris: Paris | None
    histology: Histology | None
    """Of this exam's own specimen."""
    histology_text: str
    histology_source: str
    specimen: str
    note: str
    frames: tuple[LesionFrame, ...]
    linked: tuple[LinkedLesion, ...]
    """Oldest first."""
    earlier: LinkedLesion | None
    """The latest of `linked` that has histology and is from a strictly earlier exam."""
