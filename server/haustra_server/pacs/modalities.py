"""Which series of a study to fetch."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from haustra.errors import InvalidInputError

NOTES = "KO"
"""Rejection notes are among these. A PACS may keep the rejected images beside them."""
_CAPTURES = frozenset({"OT", "SC", "XC"})
_RADIOLOGY = frozenset({"CT", "MR", "CR", "DX", "MG", "NM", "PT"})
"""Never done with an endoscope in place, as ultrasound and fluoroscopy are."""


@dataclass(frozen=True)
class Modalities:
    named: frozenset[str] | None = None
    """None for endoscopy, and empty for any."""

    @classmethod
    def parse(cls, typed: Iterable[str]) -> Self:
        words = frozenset(re.findall(r"[^\s,;\\]+", " ".join(typed).upper()))
        if not all(re.fullmatch(r"[A-Z0-9_]{1,16}", word) for word in words):
            raise InvalidInputError("A modality is a code such as ES, OT or US, or the word any")
        return cls(frozenset() if words & {"ANY", "ALL"} else words or None)

    @property
    def queried(self) -> list[str]:
        """One for each query, since the standard matches a list only of UIDs."""
        return sorted({"ES", *_CAPTURES} if self.named is None else self.named or {""})

    def among(self, present: Collection[str]) -> set[str]:
        """The wanted ones of a study's modalities."""
        wanted = self._images_among(present)
        return wanted | {NOTES}.intersection(present) if wanted else wanted

    def _images_among(self, present: Collection[str]) -> set[str]:
        if self.named is not None:
            return {*present} & self.named if self.named else {*present}
        # Beside a CT, a capture is a scanned form or a dose report.
        radiology = "ES" not in present and not _RADIOLOGY.isdisjoint(present)
        return set() if radiology else {"ES", "", *_CAPTURES}.intersection(present)
