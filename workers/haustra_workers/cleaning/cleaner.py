"""Two passes over an export's frames: all are surveyed, and then each is cleaned."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from haustra.arrays import U8
from haustra.export.cleaned import Cleaned, HeldBack
from haustra.features.masks import resize_mask
from haustra_workers.cleaning.detector import NAME, SHA256, Detector
from haustra_workers.cleaning.examination import examine
from haustra_workers.cleaning.mucosa import MucosaCheck
from haustra_workers.cleaning.notes import Notes
from haustra_workers.cleaning.pool import Pool

REVISION = 1
"""Raise it with any change to which pixels leave."""
_LEAST_KEPT = 0.5
"""Of the field of view. More writing than that makes a page, not an overlay."""


@dataclass(frozen=True)
class Source:
    """Where a frame comes from."""

    frame: str
    """Any key that is this frame's alone."""
    exam: str
    device: str
    """Frames of one device and one size share a layout."""

    def groups(self, rgb: U8) -> tuple[str, str]:
        """The keys of the frame's two pools: its layout's, and that layout's in its exam."""
        layout = self.device, rgb.shape
        return repr(layout), repr((layout, self.exam))


class Cleaner:
    """Call `survey` once with every frame, and only then `clean` with each.

    Several threads may call either at once, and each call uses one core. The order of the calls
    changes no result. What the survey finds is kept in `scratch`, a folder that the caller
    removes, so memory does not grow with the frames. Raises ModelError if a network cannot load.
    """

    def __init__(self, scratch: Path, models_dir: Path | None = None) -> None:
        self._detector = Detector()
        self._mucosa = MucosaCheck(models_dir)
        self._notes = Notes(scratch)
        self.versions = {
            "text_detector": f"{NAME}@{SHA256[:12]}",
            "mucosa_check": f"mucosa@{self._mucosa.fingerprint[:12]}",
            "rules": f"rules{REVISION}",
        }
        """What decides the results, for the manifest."""

    def survey(self, source: Source, rgb: U8) -> None:
        """Look for writing in a whole (H, W, 3) frame."""
        found = examine(rgb, self._detector, self._mucosa)
        if not found.held_back:
            pool = Pool.of_frame(found.written, found.field, rgb.shape)
            for group in source.groups(rgb):
                self._notes.add(group, pool)
        self._notes.put(source.frame, found)

    def clean(self, source: Source, rgb: U8) -> Cleaned | HeldBack:
        """Raises FileNotFoundError for a frame that was not surveyed."""
        found = self._notes.get(source.frame)
        if found.held_back:
            return found.held_back
        field, blank = found.field, found.blank
        for group in source.groups(rgb):
            blank |= self._notes.pool(group).to_blank(found.doubtful, field, rgb.shape)
        mask = field.mask & ~resize_mask(blank, *field.mask.shape)
        if (kept := np.count_nonzero(mask) / np.count_nonzero(field.mask)) < _LEAST_KEPT:
            return HeldBack.TOO_MUCH_TEXT
        tissue = np.asarray(cv2.copyTo(rgb[field.window], mask.view(np.uint8)), np.uint8)
        return Cleaned(tissue, mask, field.x, field.y, kept, found.doubt)
