"""Which presentation contexts the listener accepts."""

from pydicom import uid
from pydicom._uid_dict import UID_dictionary
from pynetdicom import register_uid
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import QueryRetrieveServiceClass, ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from haustra_dicom.similarity import SIMILAR_FRAMES_FIND

VERIFICATION = uid.UID("1.2.840.10008.1.1")
STUDY_ROOT_FIND = uid.UID("1.2.840.10008.5.1.4.1.2.2.1")

STORAGE_CLASSES = {
    uid.UID(value): keyword
    for value, (name, kind, _, _, keyword) in UID_dictionary.items()
    if kind == "SOP Class"
    and "Storage" in name
    and value.startswith("1.2.840.10008.5.1.4.")
    and uid_to_service_class(value) in (StorageServiceClass, ServiceClass)
}
"""Every standard class of a patient's objects, retired ones included, with its keyword."""

NATIVE_SYNTAXES = {uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian}
STORAGE_SYNTAXES = {
    syntax
    for syntax in uid.AllTransferSyntaxes
    # These refer to pixels that are kept elsewhere.
    if not syntax.keyword.startswith(("JPIP", "SMPTE"))
}


def register_classes() -> None:
    register_uid(SIMILAR_FRAMES_FIND, "SimilarFramesFind", QueryRetrieveServiceClass, "C-FIND")
    for storage_class, keyword in STORAGE_CLASSES.items():
        if uid_to_service_class(storage_class) is ServiceClass:
            register_uid(storage_class, keyword, StorageServiceClass)


def negotiate(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """The contexts to support, given a sender's.

    Each proposal is narrowed to the first of its syntaxes that we know. The sender's order then
    wins over ours, so that it never has to transcode.
    """
    supported: dict[uid.UID, list[str]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class in STORAGE_CLASSES:
            known = STORAGE_SYNTAXES
        elif sop_class in (VERIFICATION, STUDY_ROOT_FIND, SIMILAR_FRAMES_FIND):
            known = NATIVE_SYNTAXES
        else:
            continue
        if usable := [syntax for syntax in context.transfer_syntax if syntax in known]:
            context.transfer_syntax = [usable[0]]
        supported.setdefault(sop_class, []).extend(usable[:1] or [uid.ImplicitVRLittleEndian])
    return [build_context(sop_class, syntaxes) for sop_class, syntaxes in supported.items()]
