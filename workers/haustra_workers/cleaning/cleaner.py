"""The cleaner's networks, and their use in an export."""

from functools import cache
from pathlib import Path

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog.lookup import FrameKey
from haustra.cleaning import store
from haustra.cleaning.findings import REVISION, Cleaned, Findings, HeldBack
from haustra.db.engine import Lock
from haustra.errors import NotFoundError
from haustra_workers.cleaning.detector import NAME, SHA256, Detector
from haustra_workers.cleaning.examination import examine
from haustra_workers.cleaning.mucosa import MucosaCheck
from haustra_workers.cleaning.strokes import StrokeFinder


class Networks:
    """Several threads may use them at once, and each call takes one core."""

    def __init__(self, models_dir: Path | None) -> None:
        self.detector = Detector()
        self.strokes = StrokeFinder()
        self.mucosa = MucosaCheck(models_dir)

    def examine(self, rgb: U8) -> Findings:
        """Of a whole (H, W, 3) frame."""
        return examine(rgb, self.detector, self.strokes, self.mucosa)


@cache
def networks(models_dir: Path | None) -> Networks:
    """Loaded once in a process. Raises ModelError if one cannot load."""
    return Networks(models_dir)


class Cleaner:
    """Call `survey` with every frame that needs it, and only then `clean` with each."""

    def __init__(self, archive: Archive) -> None:
        self._database = archive.database
        self._networks = networks(archive.settings.models_dir)
        self.versions = {
            "text_detector": f"{NAME}@{SHA256[:12]}",
            "stroke_network": f"strokes@{self._networks.strokes.fingerprint[:12]}",
            "mucosa_check": f"mucosa@{self._networks.mucosa.fingerprint[:12]}",
            "rules": f"rules{REVISION}",
        }
        """What decides the results, for the manifest."""

    def needs_survey(self, frame: FrameKey) -> bool:
        with self._database.read() as connection:
            return not store.is_examined(connection, frame)

    def witnesses(self, frame: FrameKey) -> list[FrameKey]:
        """Frames to survey as well: writing that is pale in this one may show in those."""
        with self._database.read() as connection:
            return store.witnesses(connection, frame, of_study=True)

    def survey(self, frame: FrameKey, rgb: U8) -> None:
        """Look for writing in a whole (H, W, 3) frame, and keep the findings with it."""
        findings = self._networks.examine(rgb)
        with self._database.write(Lock.CATALOGUE) as connection:
            store.keep(connection, frame, findings, rgb.shape)

    def clean(self, frame: FrameKey, rgb: U8, restored: bool = False) -> Cleaned | HeldBack:
        """As `Pooled.clean`."""
        with self._database.read() as connection:
            pooled = store.read(connection, frame)
        if pooled is None:
            raise NotFoundError("The frame was not surveyed, or has been deleted")
        return pooled.clean(rgb, restored)
