"""Querying a peer and retrieving from it, in the Study Root model and by its baseline rules."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR

from haustra.archive import Archive
from haustra.errors import InvalidInputError, UnavailableError
from haustra.jobs.job_queue import Priority
from haustra.pacs.peers import Peer, Right
from haustra_dicom.encoding import values
from haustra_server.dimse import store_service
from haustra_server.dimse.contexts import STORAGE_CLASSES, STORAGE_SYNTAXES
from haustra_server.dimse.outbound import NATIVE, Link, Proposal, connect
from haustra_server.dimse.protocol.acse import MAX_CONTEXTS
from haustra_server.dimse.protocol.commands import Command, ProtocolError
from haustra_server.dimse.protocol.messages import Channel

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_USUAL_CLASSES = [
    uid.VLEndoscopicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.VideoEndoscopicImageStorage,
    uid.VLPhotographicImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.VideoPhotographicImageStorage,
    uid.KeyObjectSelectionDocumentStorage,
]
# Uncompressed comes first, for a peer that takes the first context in which it can send. The
# unlikely come last, and are left out where there are too many classes.
_MPEG = uid.MPEGTransferSyntaxes
_STILL_SYNTAXES = [*NATIVE, *sorted(STORAGE_SYNTAXES - {*NATIVE, *_MPEG}), *_MPEG]
_VIDEO_SYNTAXES = [*dict.fromkeys([*NATIVE, uid.JPEGBaseline8Bit, *_MPEG, *_STILL_SYNTAXES])]


class Remote:
    """Queries share an association, and each retrieval has its own."""

    def __init__(self, archive: Archive, peer: Peer, by: str | None = None) -> None:
        """`by` is as the setting `retrieve_by`, which it overrides."""
        self._archive, self.peer = archive, peer
        self._by = by or archive.settings.retrieve_by
        self._also_move = False
        self._open = ExitStack()
        self._link: Link | None = None

    def close(self) -> None:
        self._link = None
        self._open.close()

    def find(
        self, level: str, returned: Sequence[str], keys: Mapping[str, str]
    ) -> tuple[list[dict[str, str]], str]:
        """The answers by keyword, and how the query ended if not in success."""
        identifier = _identifier(level, dict.fromkeys(returned, "") | dict(keys))
        try:
            return self._find(identifier, returned)
        except ProtocolError:  # It may have ended the association while a retrieval ran.
            self.close()
        try:
            return self._find(identifier, returned)
        except ProtocolError as error:
            self.close()
            raise UnavailableError(
                f"{self.peer.ae_title} broke off a query ({error}). Does it know "
                f"{self._archive.settings.ae_title}, and let it query?"
            ) from None

    def _find(self, asked: Dataset, returned: Sequence[str]) -> tuple[list[dict[str, str]], str]:
        link, rows = self._connected(), []
        try:
            for answer in link.find(_FIND, asked):
                rows.append({keyword: values.text(answer, keyword) for keyword in returned})
        except ProtocolError:
            raise
        except UnavailableError as error:
            return rows, f"{error} at {self.peer.ae_title}"
        return rows, ""

    def _connected(self) -> Link:
        if not self._link:
            models = [(model, NATIVE) for model in (_FIND, _GET, _MOVE)]
            self._link = self._open.enter_context(
                connect(self._archive.settings, self.peer, models)
            )
            if self._by == "auto":
                self._by = "get" if self._link.offers(_GET) else "move"
                self._also_move = self._link.offers(_MOVE) and Right.STORE in self.peer.allow
        return self._link

    def retrieve(
        self, study_uid: str, series_uid: str, uids: Sequence[str], classes: Collection[str]
    ) -> str:
        """Ask for a study, one of its series, or objects of that. Returns what went wrong.

        `classes` are the objects' SOP classes, as far as they are known. A peer that cannot be
        called raises, since no later request would fare better.
        """
        unique = {
            "StudyInstanceUID": study_uid,
            "SeriesInstanceUID": series_uid,
            "SOPInstanceUID": "\\".join(uids),
        }
        keys = {keyword: value for keyword, value in unique.items() if value}
        identifier = _identifier(["STUDY", "SERIES", "IMAGE"][len(keys) - 1], keys)
        if self._by == "move":
            return self._move(identifier)
        problem = self._get(identifier, classes)
        # Only for one object: those that did come might come again in another syntax, and conflict.
        if problem and self._also_move and len(uids) == 1:
            return self._move(identifier) and problem
        return problem

    def _move(self, identifier: Dataset) -> str:
        settings, title = self._archive.settings, self.peer.ae_title
        if Right.STORE not in self.peer.allow:
            raise InvalidInputError(f"A C-MOVE needs {title} to be registered with --allow store")
        with connect(settings, self.peer, [(_MOVE, NATIVE)]) as link:
            try:
                response = link.move(_MOVE, identifier, settings.ae_title)
            except ProtocolError as error:
                return f"{title} broke off the C-MOVE: {error}"
        hint = f"Is `haustra serve` running, and does {title} know it as {settings.ae_title}?"
        return f"The C-MOVE ended with {response.outcome}. {hint}" if response.status else ""

    def _get(self, identifier: Dataset, classes: Collection[str]) -> str:
        title, refusals = self.peer.ae_title, list[Command]()
        store = partial(
            store_service.take, self._archive, title, self.peer.issuer, Priority.BACKFILL
        )

        def take(channel: Channel, request: Command) -> Command:
            if (response := store(channel, request)).status:
                refusals.append(response)
            return response

        storage = _storage_contexts(classes)
        proposals, provided = [(_GET, NATIVE), *storage], {each for each, _ in storage}
        with connect(self._archive.settings, self.peer, proposals, provide=provided) as link:
            try:
                response = link.get(_GET, identifier, take)
            except ProtocolError as error:
                return f"{title} broke off the C-GET: {error}"
        if refusals:
            return f"An object was refused here: {refusals[0].comment}"
        return (
            f"The C-GET ended with {response.outcome}. C-MOVE may work" if response.status else ""
        )


def _storage_contexts(classes: Collection[str]) -> list[Proposal]:
    """One for each class and syntax, so that the peer never has to transcode."""
    known = [uid.UID(each) for each in sorted(classes) if each in STORAGE_CLASSES]
    wanted = known if known and len(known) == len(classes) else [*known, *_USUAL_CLASSES]
    ranked = [
        (rank, sop_class, syntax)
        for sop_class in dict.fromkeys(wanted)
        for rank, syntax in enumerate(_syntaxes(sop_class))
    ]
    return [(sop_class, [syntax]) for _, sop_class, syntax in sorted(ranked)[: MAX_CONTEXTS - 1]]


def _syntaxes(sop_class: uid.UID) -> Sequence[str]:
    if sop_class == uid.KeyObjectSelectionDocumentStorage:
        return NATIVE
    return _VIDEO_SYNTAXES if sop_class.name.startswith("Video") else _STILL_SYNTAXES


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        vr = dictionary_VR(keyword)
        identifier.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
    return identifier
