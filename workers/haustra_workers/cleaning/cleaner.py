"""Two passes over an export's frames: all are surveyed, and then each is cleaned."""

from dataclasses import dataclass
from pathlib import Path

from haustra.arrays import U8
from haustra.export.cleaned import Cleaned, HeldBack
from haustra.features.field_of_view import find_field_of_view
from haustra.features.masks import dilate, resize_mask
from haustra.features.view import resize
from haustra_workers.cleaning.detector import NAME, SHA256, Detector


@dataclass(frozen=True)
class Source:
    """Where a frame comes from."""

    frame: str
    """Any key that is this frame's alone."""
    exam: str
    device: str
    """Frames of one device and one size share a layout."""


class Cleaner:
    """Call `survey` with every frame, and only then `clean` with each.

    Several threads may call either at once, and each call uses one core. The order of the calls
    changes no result. What the survey finds is kept in `scratch`, a folder that the caller
    removes, so memory does not grow with the frames. Raises ModelError if a network cannot load.
    """

    def __init__(self, scratch: Path, models_dir: Path | None = None) -> None:
        self._detector = Detector()
        self.versions = {"text_detector": f"{NAME}@{SHA256[:12]}"}
        """What decides the results, for the manifest."""

    def survey(self, source: Source, rgb: U8) -> None:
        """Look for writing in a whole (H, W, 3) frame."""

    def clean(self, source: Source, rgb: U8) -> Cleaned | HeldBack:
        field = find_field_of_view(rgb)
        if field.mask.all():
            return HeldBack.UNKNOWN_LAYOUT
        box = rgb[field.window]
        text = dilate(self._detector(resize(box, 576, 512)) > 0.2, 41, 21)
        mask = field.mask & ~resize_mask(text, *field.mask.shape)
        if (kept := float(mask.sum() / field.mask.sum())) < 0.5:
            return HeldBack.TOO_MUCH_TEXT
        return Cleaned(box * mask[..., None], mask, field.x, field.y, kept)

    def close(self) -> None:
        """Let go of the files in `scratch`."""
