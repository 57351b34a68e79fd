"""What an export can be asked for. Every interface validates with these models."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from haustra.catalog.headers import Procedure
from haustra.errors import validated
from haustra.export import allowed_headers
from haustra.features.light import LightMode
from haustra.lesions import Histology, Paris, Segment
from haustra.search.parameters import Quality, Spelt

_Text = Annotated[str, Field(max_length=256, pattern=r"^[^\x00-\x1f]*$")]
_Term = Annotated[_Text, Field(min_length=1)]
_OF_LESIONS = "segment", "paris", "histology"


class Cohort(Spelt):
    """The frames that fit all that is given. With nothing given, that is every frame.

    Only null stands for "not given". A value that is false, zero or empty either filters or is
    refused, since ignoring it would export more than was asked for.
    """

    model_config = ConfigDict(str_strip_whitespace=True)

    date_from: datetime.date | None = Field(
        None, description="Exams on or after this day. A year stands for its first day."
    )
    date_to: datetime.date | None = Field(
        None, description="Exams on or before this day. A year stands for its last day."
    )
    device: _Term | None = Field(
        None, description="A maker, a maker and model, or a manifest's device_id."
    )
    procedure: Procedure | None = Field(None, description="Upper or lower endoscopies.")
    light: LightMode | None = Field(None, description="Frames in this light mode.")
    quality: Quality = Field(Quality.ANY, description="Good leaves out blurred and dark frames.")
    lesion: bool | None = Field(None, description="Frames with a marked lesion, or with none.")
    segment: Segment | None = Field(None, description="Frames of a lesion in this segment.")
    paris: Paris | None = Field(None, description="Frames of a lesion of this Paris class.")
    histology: Histology | None = Field(None, description="Frames of a lesion that proved so.")
    similar_to: _Term | None = Field(
        None,
        description="The frames most like this one: a frame_id that the project has exported, or "
        "for an admin a SOP Instance UID, with /N for its Nth frame.",
    )
    similar_count: int = Field(100, ge=1, le=10_000, description="How many similar frames.")
    include_unidentified: bool = Field(
        False,
        description="For admins: take in frames with a blank or placeholder patient ID, which "
        "otherwise stay out once anyone has opted out.",
    )

    @model_validator(mode="before")
    @classmethod
    def _nulls_and_years(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        filled = {k: v for k, v in given.items() if v is not None}
        for name, day in ("date_from", "01-01"), ("date_to", "12-31"):
            # Pydantic would read a number, or bare digits, as seconds since 1970.
            if isinstance(filled.get(name), float):
                raise ValueError(f"{name} is a year or a day")
            if (text := str(filled.get(name, "")).strip()).isdecimal():
                ending = day if len(text) == 4 else f"{text[4:6]}-{text[6:]}"
                filled[name] = f"{text[:4]}-{ending}"
        return filled

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.date_from and self.date_to and self.date_from > self.date_to:
            raise ValueError("date_from is after date_to")
        if "similar_count" in self.model_fields_set and not self.similar_to:
            raise ValueError("similar_count needs similar_to")
        if self.lesion is False and self.lesion_terms:
            raise ValueError("frames with no lesion have no segment, paris or histology")
        return self

    @property
    def lesion_terms(self) -> dict[str, str]:
        return {name: str(term) for name in _OF_LESIONS if (term := getattr(self, name))}

    @property
    def whole_years(self) -> bool:
        first, last = self.date_from or datetime.date.min, self.date_to or datetime.date.max
        return (first.month, first.day, last.month, last.day) == (1, 1, 12, 31)

    def in_words(self) -> str:
        """As it may leave the hospital: no day, UID or typed text is repeated."""
        dates = (("from", self.date_from), ("to", self.date_to))
        years = " ".join(f"{word} {day.year}" for word, day in dates if day)
        terms = self.model_dump(include={"procedure", "light", "segment", "paris", "histology"})
        parts = [
            years and f"{'exams' if self.whole_years else 'part of the exams'} {years}",
            self.device
            and f"device {str(allowed_headers.device(self.device)) or 'chosen by name or ID'}",
            self.quality is Quality.GOOD and "good quality",
            self.lesion and "with a marked lesion",
            self.lesion is False and "with no marked lesion",
            *(term and f"{name} {term}" for name, term in terms.items()),
            self.similar_to and f"the {self.similar_count} most like one frame",
            self.include_unidentified and "including frames of no identifiable patient",
        ]
        return ", ".join(str(part) for part in parts if part) or "everything"


class Order(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    project: _Text = Field(
        "", description="Pseudonyms and splits are stable within it. Default: the caller's own."
    )
    cohort: Cohort = Field(default_factory=lambda: Cohort.model_validate({}))
    dicom: bool = Field(False, description="Add each frame as a de-identified DICOM object.")


def parse_order(flat: Mapping[str, object]) -> Order:
    """From a form's fields or a command's options, where the cohort's stand beside the rest."""
    own = {name: flat[name] for name in ("project", "dicom") if flat.get(name)}
    cohort = validated(Cohort, {k: flat[k] for k in Cohort.model_fields if k in flat})
    return validated(Order, own | {"cohort": cohort})
