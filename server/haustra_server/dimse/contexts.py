"""Which presentation contexts the listener accepts."""

from typing import cast

from pydicom import uid
from pynetdicom import AllStoragePresentationContexts, StoragePresentationContexts
from pynetdicom import sop_class as classes
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import ServiceClass, StorageServiceClass

from haustra_dicom.query import find
from haustra_dicom.query.similarity import SIMILAR_FRAMES_FIND
from haustra_server.dimse.protocol.commands import CommandField
from haustra_server.dimse.sending import NATIVE

VERIFICATION = uid.UID("1.2.840.10008.1.1")
STORAGE_COMMITMENT = uid.UID("1.2.840.10008.1.20.1")

# Retired classes for which neither library has a constant: SR, waveform and RT trials (PS3.6 A).
_TRIALS = "1.1.88.1", "1.1.88.2", "1.1.88.3", "1.1.88.4", "1.1.9.1", "34.1"
_PREFIX = "1.2.840.10008.5.1.4."

STORAGE_CLASSES = {
    *(uid.UID(_PREFIX + ending) for ending in _TRIALS),
    *(
        cast(uid.UID, context.abstract_syntax)
        for context in AllStoragePresentationContexts + StoragePresentationContexts
    ),
    *(
        constant
        for constant in vars(uid).values()
        if isinstance(constant, uid.UID)
        and constant.startswith(_PREFIX)
        and classes.uid_to_service_class(constant) in (StorageServiceClass, ServiceClass)
    ),
}
"""Every standard class of a patient's objects, from the retired to those that pydicom lacks."""

SERVICES: dict[str, CommandField] = {
    VERIFICATION: CommandField.ECHO,
    # Patient Root and Study Root.
    **{
        f"1.2.840.10008.5.1.4.1.2.{model}.{number}": kind
        for model in (1, 2)
        for number, kind in enumerate([CommandField.FIND, CommandField.MOVE, CommandField.GET], 1)
    },
    SIMILAR_FRAMES_FIND: CommandField.FIND,
    STORAGE_COMMITMENT: CommandField.ACTION,
    **dict.fromkeys(STORAGE_CLASSES, CommandField.STORE),
}
"""The one request that each SOP class carries."""

NATIVE_SYNTAXES = {*NATIVE, uid.ExplicitVRBigEndian}
STORAGE_SYNTAXES = {
    syntax
    for syntax in uid.AllTransferSyntaxes
    # These refer to pixels that are kept elsewhere.
    if not syntax.keyword.startswith(("JPIP", "SMPTE"))
}


def supported(
    proposed: list[PresentationContext], fetched: set[uid.UID], *, commitment: bool
) -> list[PresentationContext]:
    """The contexts to support, given a caller's and the classes that it would take by C-GET.

    Each proposal is narrowed to the first of its syntaxes that we know. The sender's order then
    wins over ours, so that it never has to transcode.
    """
    chosen: dict[uid.UID, list[str | uid.UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if not sop_class or sop_class not in SERVICES:
            continue
        if sop_class == STORAGE_COMMITMENT and not commitment:
            continue
        known = STORAGE_SYNTAXES if sop_class in STORAGE_CLASSES else NATIVE_SYNTAXES
        usable = [syntax for syntax in context.transfer_syntax if syntax in known]
        if usable and sop_class in fetched and not usable[0].is_compressed:
            # What was stored is not known yet, and these are what any still can be turned into.
            usable = [syntax for syntax in NATIVE if syntax in usable] or usable
        if usable:
            context.transfer_syntax = [usable[0]]
        chosen.setdefault(sop_class, []).extend(usable[:1] or [uid.ImplicitVRLittleEndian])
    contexts = [build_context(sop_class, syntaxes) for sop_class, syntaxes in chosen.items()]
    for context in contexts:
        if context.abstract_syntax in STORAGE_CLASSES:
            context.scu_role = context.scp_role = True
    return contexts


def options(asked: dict[uid.UID, bytes]) -> dict[str, bytes]:
    """The replies to SOP Class Extended Negotiation items (PS3.4 C.5)."""
    replies: dict[str, bytes] = {}
    for sop_class, wishes in asked.items():
        if SERVICES.get(sop_class) == CommandField.FIND:
            replies[sop_class] = find.negotiate(wishes)
        elif SERVICES.get(sop_class) in (CommandField.MOVE, CommandField.GET):
            # Relational retrieval, and no conversion of enhanced multi-frame images.
            replies[sop_class] = bytes([wishes[:1] == b"\1", 0])[: len(wishes)]
    return replies
