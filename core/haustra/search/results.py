"""What a search returns."""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel, Field

from haustra.catalog.headers import FrameRef


class Grade(StrEnum):
    STRONG = "strong"
    POSSIBLE = "possible"
    WEAK = "weak"


@dataclass(frozen=True)
class Result:
    """A similar frame. It names no patient; the optional fields belong to one mode each."""

    sop_instance_uid: str
    frame_number: int
    sha256: str
    series_instance_uid: str
    study_instance_uid: str
    study_date: str
    same_patient: bool
    score: float
    """From 0 to 1, for ranking within one mode. It is not a probability."""
    query: FrameRef | None = None
    """When a whole exam was asked about: its frame that this one is most like."""
    grade: Grade | None = None
    """combined: how much evidence there is that both frames show the same place."""
    signals: dict[str, float] | None = None
    """combined: how much of the score each signal gave."""
    distance: float | None = None
    """topology: between the two sets of depth lines."""
    angle: float | None = None
    """topology with roll: degrees to turn the query clockwise onto the result."""
    verified: bool | None = None
    """All but topology: whether the matched keypoints passed a geometric check."""
    matches: int | None = None
    """All but topology: the count of matched keypoints."""
    outline: list[list[float]] | None = None
    """A verified zoom: the query's four corners as [x, y] in the result's pixels."""

    @property
    def frame(self) -> FrameRef:
        return FrameRef(self.sop_instance_uid, self.frame_number, self.sha256)


class Results(BaseModel):
    results: list[Result] = Field(description="Highest score first, and never the query itself.")
