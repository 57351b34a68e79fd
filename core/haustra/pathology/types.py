"""How a lab's file is to be read, and what importing it would do."""

import codecs
from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field, field_validator

from haustra.lesions import Histology
from haustra.lesions.types import Label
from haustra.spreadsheets.dates import DateOrder


class Column(StrEnum):
    STUDY_UID = "study_uid"
    ACCESSION = "accession"
    PATIENT_ID = "patient_id"
    ISSUER = "issuer"
    BIRTH_DATE = "birth_date"
    DATE = "date"
    LESION = "lesion"
    SPECIMEN = "specimen"
    SEGMENT = "segment"
    HISTOLOGY = "histology"
    REPORT = "report"


class Options(BaseModel):
    """Applying needs the options that the preview had."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    date_order: DateOrder | None = Field(None, description="How to read a date such as 01/02/2024.")
    issuer: Label = Field("", description="The issuer of the patient IDs, in rows that name none.")
    source: Label = Field("", description="Where the results came from, such as the lab's name.")
    encoding: Label = Field(
        "", description="The encoding of a CSV file, if the preview's letters are wrong."
    )
    columns: list[Label] = Field(
        [],
        description="For headings that are not recognised, each as COLUMN=HEADING. "
        "COLUMN= leaves a column unread.",
    )

    @property
    def headings(self) -> dict[Column, str]:
        pairs = (entry.split("=", 1) for entry in self.columns)
        return {Column(column.strip()): heading for column, heading in pairs}

    @field_validator("date_order", mode="before")
    @classmethod
    def _blank_is_none(cls, value: object) -> object:
        return value or None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError("is not known: give one such as utf-8 or cp1252") from None

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, entries: list[str]) -> list[str]:
        given = [entry for entry in entries if entry]
        if any("=" not in one or one.split("=")[0].strip() not in set(Column) for one in given):
            raise ValueError(f"give COLUMN=HEADING, where COLUMN is one of {', '.join(Column)}")
        return given


class Outcome(StrEnum):
    RECORD = "record"
    """The only outcome that changes anything."""
    UNCHANGED = "unchanged"
    NO_RESULT = "no_result"
    UNREADABLE = "unreadable"
    UNMATCHED = "unmatched"
    AMBIGUOUS = "ambiguous"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"

    @property
    def needs_attention(self) -> bool:
        return self not in (self.RECORD, self.UNCHANGED, self.NO_RESULT)


@dataclass(frozen=True)
class Refusal:
    """Why a row is not recorded. It may quote the row, so it is never raised or logged."""

    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Target:
    """The lesion that a row fits, as the archive has it before the import."""

    lesion_id: int
    number: int
    revision: int
    exam_id: int
    patient_id: str
    patient_name: str
    study_date: str
    accession_number: str


@dataclass(frozen=True)
class PlannedRow:
    sheet: str
    """Empty for a CSV file."""
    line: int
    cells: dict[Column, str]
    outcome: Outcome
    reason: str
    """What the row was matched by, or why it is not recorded."""
    target: Target | None
    histology: Histology | None
    histology_text: str
    histology_source: str


@dataclass(frozen=True)
class Plan:
    token: str
    """Stands for all that the plan says. `apply` needs it."""
    counts: dict[Outcome, int]
    """Of the outcomes that occur."""
    notes: list[str]
    """How the file was read: its encoding, its columns, and sheets that were passed over."""
    rows: list[PlannedRow]
