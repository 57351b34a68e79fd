"""Reading an IOCM rejection note: a Key Object Selection under one of four document titles."""

from collections.abc import Iterator
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.tag import Tag

from haustra.catalog.headers import Header
from haustra.errors import HaustraError, InvalidInputError, TooLargeError
from haustra.lifecycle.iocm.applying import Note, Reason
from haustra_dicom.encoding import values
from haustra_dicom.encoding.part10 import open_header

MAX_BYTES = 16 << 20

_TITLE = Tag("ConceptNameCodeSequence")
_EVIDENCE = Tag("CurrentRequestedProcedureEvidenceSequence")
_CONTENT = Tag("ContentSequence")
_LONGEST_UID = 64


def read_note(path: Path, header: Header) -> Note | None:
    """None for any other object, and at no cost unless it is a Key Object Selection."""
    if header.instance.sop_class != uid.KeyObjectSelectionDocumentStorage:
        return None
    try:
        if not (reason := _reason(path)):
            return None
        if path.stat().st_size > MAX_BYTES:
            raise TooLargeError(f"A rejection note may have up to {MAX_BYTES >> 20} MiB")
        with open_header(path, [_EVIDENCE, _CONTENT], before=_CONTENT + 1) as opened:
            named = _named(opened.header, header.study.uid)
    except (HaustraError, MemoryError):
        raise
    except Exception as error:  # pydicom has no one error for a bad data set.
        raise InvalidInputError("The Key Object Selection cannot be parsed") from error
    if not named:
        raise InvalidInputError("The rejection note names no object")
    return Note(reason, named)


def _reason(path: Path) -> Reason | None:
    with open_header(path, [_TITLE], before=_TITLE + 1) as opened:
        for title in opened.header.get("ConceptNameCodeSequence") or ():
            code = values.text(title, "CodeValue")
            if values.text(title, "CodingSchemeDesignator") == "DCM" and code in list(Reason):
                return Reason(code)
    return None


def _named(note: Dataset, own_study: str) -> frozenset[tuple[str, str]]:
    """The evidence tells each object's study. One that only the content names is in the note's."""
    evidence = {
        (values.text(study, "StudyInstanceUID") or own_study, instance)
        for study in note.get("CurrentRequestedProcedureEvidenceSequence") or ()
        for series in study.get("ReferencedSeriesSequence") or ()
        for instance in _instances(series)
    }
    content = {each for item in note.get("ContentSequence") or () for each in _instances(item)}
    others = {(own_study, each) for each in content - {instance for _, instance in evidence}}
    return frozenset(pair for pair in evidence | others if max(map(len, pair)) <= _LONGEST_UID)


def _instances(item: Dataset) -> Iterator[str]:
    references = item.get("ReferencedSOPSequence") or ()
    return filter(None, (values.text(each, "ReferencedSOPInstanceUID") for each in references))
