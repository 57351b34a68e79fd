"""The sequences that the archive keeps for queries, each as JSON text in one column."""

import json

from pydicom import Dataset

from haustra_dicom.encoding import values

ITEM_KEYS = {
    "ProcedureCodeSequence": ("CodeValue", "CodingSchemeDesignator", "CodeMeaning"),
    "RequestAttributesSequence": ("ScheduledProcedureStepID", "RequestedProcedureID"),
}
_MOST_ITEMS = 32
_LONGEST = 256


def as_text(dataset: Dataset, keyword: str) -> str:
    """A list with an object for each item; empty if the sequence is absent or unreadable."""
    try:
        items = [
            {key: values.text(item, key)[:_LONGEST] for key in ITEM_KEYS[keyword]}
            for item in dataset[keyword].value[:_MOST_ITEMS]
        ]
    except Exception:  # Parsing is lazy, and pydicom has no one error for a bad sequence.
        return ""
    return json.dumps(items) if items else ""
