"""Importing a pathology lab's results onto lesions."""

from haustra.pathology.planning import apply, preview
from haustra.pathology.records import Column, DateOrder, Options, Outcome, Plan, PlannedRow, Target
from haustra.pathology.sheets import MAX_BYTES

__all__ = [
    "MAX_BYTES",
    "Column",
    "DateOrder",
    "Options",
    "Outcome",
    "Plan",
    "PlannedRow",
    "Target",
    "apply",
    "preview",
]
