"""Importing a pathology lab's results onto lesions."""

from haustra.pathology.planning import apply, preview
from haustra.pathology.types import Column, Options, Outcome, Plan, PlannedRow, Target
from haustra.spreadsheets.sheets import MAX_BYTES

__all__ = [
    "MAX_BYTES",
    "Column",
    "Options",
    "Outcome",
    "Plan",
    "PlannedRow",
    "Target",
    "apply",
    "preview",
]
