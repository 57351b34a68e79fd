"""What a search can be asked. Every interface validates with this one model."""

import datetime
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from haustra.catalog.headers import Procedure
from haustra.errors import validated
from haustra.features.light import LightMode
from haustra.lesions import Histology, Paris, Segment
from haustra.search.region import Region
from haustra.topology import Distance


class Mode(StrEnum):
    COMBINED = "combined"
    TOPOLOGY = "topology"
    DUPLICATE = "duplicate"
    ZOOM = "zoom"


class Scope(StrEnum):
    PRIOR = "prior"
    PATIENT = "patient"
    OTHERS = "others"
    STUDY = "study"
    ALL = "all"


class Group(StrEnum):
    STUDY = "study"
    FRAME = "frame"


class Quality(StrEnum):
    GOOD = "good"
    ANY = "any"


class Method(StrEnum):
    BEST = "best"
    PAPER = "paper"


class Spelt(BaseModel):
    """A model that takes its terms in any letter case, and refuses a field that it lacks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _any_spelling(cls, value: Any, info: ValidationInfo) -> Any:
        # DICOM's code strings are upper case, and have no hyphen.
        terms = choices(cls.model_fields[str(info.field_name)])
        return next((term for term in terms if _folded(term) == _folded(value)), value)


class BasicParameters(Spelt):
    """Those that a search among an export's de-identified frames takes too."""

    mode: Mode = Field(Mode.COMBINED, description="What makes two frames alike.")
    scope: Scope | None = Field(
        None,
        description="Which exams are searched. Default: all for a picture, duplicate and zoom, "
        "otherwise prior.",
    )
    group: Group = Field(Group.STUDY, description="Each exam's best frame, or every frame.")
    k: int = Field(10, ge=1, le=1000, description="The most results to return.")
    quality: Quality | None = Field(
        None,
        description="Whether poor frames are left out. Default: any for duplicate and zoom, "
        "otherwise good.",
    )


class Parameters(BasicParameters):
    method: Method = Field(Method.BEST, description="Haustra's pipeline, or the published one.")
    distance: Distance = Field(Distance.MAE, description="How topology compares depth lines.")
    roll: bool = Field(False, description="Let topology turn the query to fit each frame.")
    date_from: datetime.date | None = Field(None, description="Only exams on or after this day.")
    date_to: datetime.date | None = Field(None, description="Only exams on or before this day.")
    device: str | None = Field(None, description="Only this manufacturer and model.")
    procedure: Procedure | None = Field(None, description="Only upper or lower endoscopies.")
    light: LightMode | None = Field(None, description="Only frames in this light mode.")
    segment: Segment | None = Field(None, description="Only frames of a lesion in this segment.")
    paris: Paris | None = Field(None, description="Only frames of a lesion of this Paris class.")
    histology: Histology | None = Field(
        None, description="Only frames of a lesion that proved to be this."
    )
    region: str | None = Field(
        None, description="Search for this part of the frame: x,y,width,height in its pixels."
    )

    @field_validator("region")
    @classmethod
    def _check_region(cls, text: str | None) -> str | None:
        if text:
            Region.parse(text)
        return text

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.method is Method.PAPER and self.mode is Mode.COMBINED:
            raise ValueError("method=paper needs mode topology, duplicate or zoom")
        if self.mode is not Mode.TOPOLOGY and (self.roll or self.distance is not Distance.MAE):
            raise ValueError("distance and roll need mode=topology")
        if self.roll and self.method is Method.PAPER:
            raise ValueError("the published method has no tolerance of roll")
        if self.date_from and self.date_to and self.date_from > self.date_to:
            raise ValueError("date_from is after date_to")
        return self

    @property
    def rectangle(self) -> Region | None:
        return Region.parse(self.region) if self.region else None

    @property
    def seeks_copies(self) -> bool:
        return self.mode in (Mode.DUPLICATE, Mode.ZOOM)


def parse_parameters(given: Mapping[str, object]) -> Parameters:
    """Validate what a user gave. An empty value stands for the default."""
    return validated(Parameters, {k: v for k, v in given.items() if v not in (None, "")})


def choices(field: FieldInfo) -> list[StrEnum]:
    """The values that a parameter may take, if it is one of a fixed few."""
    kind = (get_args(field.annotation) or [field.annotation])[0]
    return list(kind) if isinstance(kind, type) and issubclass(kind, StrEnum) else []


def _folded(value: object) -> str:
    return str(value).lower().replace("_", "-")
