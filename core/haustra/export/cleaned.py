"""What becomes of a frame's pixels: they leave cleaned, or are held back."""

from dataclasses import dataclass
from enum import StrEnum

from haustra.arrays import U8, Bools
from haustra.features.view import FieldOfView


class HeldBack(StrEnum):
    """Why a frame cannot be shown to be clean, in words for the data card."""

    NOT_MUCOSA = "the view, or a part of it, is not of mucosa and may be outside the body"
    TOO_MUCH_TEXT = "writing, or glare that could hide it, covers half of the field of view"
    UNCLEAR = "the text detector could not tell writing from tissue"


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
    """From 0 to 1: how likely something was missed. A review shows the highest first."""
    held_back: HeldBack | None = None
    """If set, the picture is for an admin's review alone, and leaves only if they restore it."""
    doubt: float
    """From 0 to 1: how much a person should look at what is left. It is no probability."""

    @property
    def field(self) -> FieldOfView:
        """The field of view of `rgb`, for computing features from what leaves and nothing else."""
        return FieldOfView(0, 0, self.mask)
