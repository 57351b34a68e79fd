"""The data card. It tells no time and names no export, so that one cohort gives one card."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template

from haustra.export import tables
from haustra.export.entries import Entry, Facts
from haustra.export.feature_arrays import KINDS
from haustra.export.splits import Split

_UNITS = "patient_id", "exam_id", "frame_id"


@dataclass
class Card:
    project: str
    cohort: str
    unindexed: int
    opted_out: int
    """In the whole archive: a count for a narrow cohort would tell something of them."""
    restored: int
    """In review."""
    versions: dict[str, str]
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    _reasons: Counter[str] = field(default_factory=Counter)
    _last: Facts | None = None

    def count(self, entry: Entry) -> None:
        """Entries come by patient and study, so a change of either is a new one."""
        if entry.left_out:
            self._reasons[entry.left_out] += 1
            return
        for unit in _UNITS:
            if getattr(entry.facts, unit) != getattr(self._last, unit, None):
                self._counts[entry.facts.split, unit] += 1
        self._last = entry.facts

    def text(self) -> str:
        splits = ((split, *(self._counts[split, unit] for unit in _UNITS)) for split in Split)
        reasons = ((count, reason) for reason, count in sorted(self._reasons.items()))
        arrays = (
            (f"`{name}.npy`", f"({', '.join(map(str, (k.rows, *k.shape)))}) {k.dtype}", k.meaning)
            for name, k in KINDS.items()
        )
        return Template(files(__package__).joinpath("card.md").read_text("utf-8")).substitute(
            project=self.project,
            cohort=self.cohort,
            unindexed=self.unindexed,
            opted_out=self.opted_out,
            restored=self.restored,
            left_out=self._reasons.total(),
            splits=_rows(splits),
            reasons=_rows(reasons) or _rows([(0, "none was left out")]),
            arrays=_rows(arrays),
            manifest=_columns(tables.MANIFEST),
            lesions=_columns(tables.LESIONS),
            versions=_rows((name, f"`{version}`") for name, version in self.versions.items()),
        )


def _columns(columns: tables.Columns) -> str:
    return _rows((f"`{name}`", meaning) for name, (_, meaning) in columns.items())


def _rows(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
