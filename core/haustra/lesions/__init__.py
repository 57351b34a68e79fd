"""Lesions: what a clinician found in a study, in which frames, and what it proved to be."""

from haustra.lesions.editing import (
    add_frame,
    create_lesion,
    delete_lesion,
    link,
    remove_frame,
    unlink,
    update_lesion,
)
from haustra.lesions.reading import (
    find_lesion,
    lesion_features,
    lesions_of_frames,
    lesions_of_studies,
    lesions_of_study,
    list_lesions,
)
from haustra.lesions.terms import Histology, Paris, Segment
from haustra.lesions.types import Findings, Lesion, LesionFrame, LinkedLesion, Region

__all__ = [
    "Findings",
    "Histology",
    "Lesion",
    "LesionFrame",
    "LinkedLesion",
    "Paris",
    "Region",
    "Segment",
    "add_frame",
    "create_lesion",
    "delete_lesion",
    "find_lesion",
    "lesion_features",
    "lesions_of_frames",
    "lesions_of_studies",
    "lesions_of_study",
    "link",
    "list_lesions",
    "remove_frame",
    "unlink",
    "update_lesion",
]
