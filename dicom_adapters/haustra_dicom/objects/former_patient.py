"""Taking out of a header what it says of the patient under whom its exam was misfiled."""

import re

from pydicom import Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.tag import BaseTag, Tag

from haustra.catalog.headers import Patient
from haustra.catalog.patient_identity import is_placeholder
from haustra_dicom.encoding import values

_PATIENT_GROUP, _VISIT_GROUP = 0x0010, 0x0038
_OF_THE_PATIENT = {Tag("ReferencedPatientSequence"), Tag("OriginalAttributesSequence")}
_FREE_TEXT = "LO", "ST", "LT", "UT"
_CODE_MEANING = Tag("CodeMeaning")
"""Its words are a vocabulary's, even for a patient called Colon."""


def remove_former_patient(header: Dataset, rightful: Patient) -> None:
    """Drop the elements that may be about them, and star their name and ID in free text."""
    former = _words(values.text(header, "PatientName"), values.text(header, "PatientID"))
    words = sorted(former - _words(rightful.name, rightful.identifier), key=len, reverse=True)
    any_word = "|".join(map(re.escape, words))
    # A letter or digit beside it makes another word, but Chinese and Japanese have no spaces.
    pattern = re.compile(rf"(?<![a-z\d])(?:{any_word})(?![a-z\d])", re.IGNORECASE)
    _remove(header, pattern if words else None)


def may_name_patient(tag: BaseTag) -> bool:
    """Only its maker knows what a private element holds, so all of them count."""
    return tag.is_private or tag.group in (_PATIENT_GROUP, _VISIT_GROUP) or tag in _OF_THE_PATIENT


def _words(name: str, identifier: str) -> set[str]:
    """Without initials, which any text has."""
    words = {word.lower() for word in re.split(r"[\^=\s,]+", name) if len(word.encode()) > 1}
    return words if is_placeholder(identifier) else words | {identifier.lower()}


def _remove(dataset: Dataset, words: re.Pattern[str] | None) -> None:
    for tag in list(dataset.keys()):
        vr = dictionary_VR(tag) if dictionary_has_tag(tag) else None
        if may_name_patient(tag):
            del dataset[tag]
        elif vr == "SQ" and dataset[tag].VR == "SQ":
            for item in dataset[tag].value:
                _remove(item, words)
        elif words and vr in _FREE_TEXT and tag != _CODE_MEANING and dataset[tag].VR in _FREE_TEXT:
            element = dataset[tag]
            if element.VM == 1:
                element.value = words.sub("*", element.value)
            elif element.VM > 1:
                element.value = [words.sub("*", text) for text in element.value]
