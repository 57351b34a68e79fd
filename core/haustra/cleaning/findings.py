"""What the cleaner finds in a frame, and what then becomes of its pixels."""

from dataclasses import dataclass
from enum import StrEnum

from haustra.arrays import U8, Bools
from haustra.features.view import FieldOfView

REVISION = 2
"""Raise it with any change to what is found in a frame: to a rule, a network, or the way that the
field of view is found. Findings of another revision are not used, and are made again."""


class HeldBack(StrEnum):
    """Why a frame cannot be shown to be clean, in words for the data card."""

    NOT_MUCOSA = "the view, or a part of it, is not of mucosa and may be outside the body"
    TOO_MUCH_TEXT = "writing, or glare that could hide it, covers half of the field of view"


@dataclass(frozen=True, eq=False)
class Findings:
    """Three masks of one size, which stretch over the field's box."""

    field: FieldOfView
    blank: Bools
    written: Bools
    """The part of `blank` that is writing for sure, and so tells of other frames."""
    doubtful: Bools
    doubt: float
    """From 0 to 1: how much a person should look at what is left. It is no probability."""
    held_back: HeldBack | None
    """The masks are found all the same, for an admin may restore the frame."""


@dataclass(frozen=True, eq=False)
class Cleaned:
    rgb: U8
    """(height, width, 3): the field of view's bounding box, black wherever `mask` is False."""
    mask: Bools
    """(height, width), True on the tissue that leaves. Never empty."""
    x: int
    y: int
    """The box's top left in the frame."""
    kept: float
    """The share of the field of view that was not blanked."""
    doubt: float = 0
    """As in `Findings`."""

    @property
    def field(self) -> FieldOfView:
        """The field of view of `rgb`, for computing features from what leaves and nothing else."""
        return FieldOfView(0, 0, self.mask)
