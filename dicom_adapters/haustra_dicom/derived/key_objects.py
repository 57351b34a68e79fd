"""Confirmed priors as Key Object Selection documents (PS3.3 A.35.4)."""

from collections import defaultdict
from collections.abc import Sequence

import highdicom
from highdicom.sr.utils import collect_evidence
from pydicom import Dataset, uid

from haustra.pacs.results.sources import Filing, Source
from haustra_dicom.derived import provenance
from haustra_dicom.derived.identity import Edition, common_arguments, identify

_SERIES_NUMBER = 9002
_DESCRIPTION = (
    "Frames that a clinician confirmed to show a lesion in one exam, and the same lesion in "
    "earlier exams of this patient."
)


def key_object_documents(frames: Sequence[Source], edition: Edition) -> list[Dataset]:
    """One for each study among the frames.

    PS3.3 C.17.6.2.1 has a document that spans studies repeated in each, with every copy naming the
    others. highdicom's own document class does not span studies, so its parts are used.
    """
    filings = dict.fromkeys(frame.filing for frame in frames)
    documents = [_document(filing, frames, edition) for filing in filings]
    for document in documents:
        others = [other for other in documents if other is not document]
        document.IdenticalDocumentsSequence = _by_study(others)
    return documents


def _document(filing: Filing, frames: Sequence[Source], edition: Edition) -> Dataset:
    document = highdicom.SOPClass(
        series_instance_uid=edition.uid("series", filing.study_uid),
        series_number=_SERIES_NUMBER,
        series_description=provenance.PRIORS_SERIES,
        sop_instance_uid=edition.uid(filing.study_uid),
        sop_class_uid=uid.KeyObjectSelectionDocumentStorage,
        instance_number=1,
        modality="KO",
        **common_arguments(filing, edition),
    )
    identify(document, filing)
    images = [*{frame.uid: _image(frame) for frame in frames}.values()]
    title = highdicom.sr.CodedConcept("113000", "DCM", "Of Interest")
    [content] = highdicom.ko.KeyObjectSelection(title, images, description=_DESCRIPTION)
    numbers = defaultdict(list)
    for frame in frames:
        if frame.multi_frame:
            numbers[frame.uid].append(frame.frame.number)
    for item in content.ContentSequence[1:]:
        del item.ConceptNameCodeSequence  # TID 2010 allows no purpose of reference.
        [reference] = item.ReferencedSOPSequence
        if shown := numbers.get(reference.ReferencedSOPInstanceUID):
            reference.ReferencedFrameNumber = shown
    document.update(content)
    document.CurrentRequestedProcedureEvidenceSequence = _by_study(images)
    document.ReferencedPerformedProcedureStepSequence = []
    return document


def _image(frame: Source) -> Dataset:
    image = Dataset()
    image.StudyInstanceUID, image.SeriesInstanceUID = frame.filing.study_uid, frame.series_uid
    image.SOPClassUID, image.SOPInstanceUID = frame.sop_class, frame.uid
    image.Rows = image.Columns = None  # highdicom tells an image by these being present.
    return image


def _by_study(objects: Sequence[Dataset]) -> list[Dataset]:
    """The Hierarchical SOP Instance Reference Macro."""
    no_content = Dataset()
    no_content.ContentSequence = []
    first, others = collect_evidence(objects, no_content)
    return first + others
