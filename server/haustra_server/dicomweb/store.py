"""STOW-RS (PS3.18 10.5), on the intake of C-STORE."""

import json
import sys
from dataclasses import dataclass

from flask import Blueprint, Response, request
from werkzeug.exceptions import ClientDisconnected

from haustra.audit.audit_log import Action
from haustra.catalog.headers import Header
from haustra.errors import InvalidInputError, TooLargeError
from haustra.file_store import Spool
from haustra.intake import StoreOutcome
from haustra.jobs.job_queue import Priority
from haustra_dicom.objects.header import MismatchError, read_header
from haustra_dicom.objects.receive import receive
from haustra_dicom.query.responses import Field, json_attributes
from haustra_server.dicomweb import media
from haustra_server.dicomweb.multipart import read_objects
from haustra_server.dicomweb.native_model import as_xml
from haustra_server.dicomweb.resources import STUDY, Addresses
from haustra_server.dimse import contexts, statuses
from haustra_server.dimse.callers import Caller, note_refused_object
from haustra_server.web import auditing
from haustra_server.web.context import address, archive, principal

blueprint = Blueprint("store", __name__)

_MOST_WARNINGS = 8
_LONGEST_ISSUER = 64
_NAMES = Field.named("ReferencedSOPClassUID"), Field.named("ReferencedSOPInstanceUID")
_URL, _REASON = Field.named("RetrieveURL"), Field.named("FailureReason")
# Table I.1-1.
_RESPONSE = (
    _URL,
    Field.named("FailedSOPSequence", [*_NAMES, _REASON]),
    Field.named("ReferencedSOPSequence", [*_NAMES, _URL]),
    Field.named("OtherFailuresSequence", [_REASON]),
)


class _UnknownClassError(InvalidInputError):
    pass


class _UnknownSyntaxError(InvalidInputError):
    pass


_REASONS = statuses.STORE | {
    _UnknownClassError: statuses.CLASS_NOT_SUPPORTED,
    _UnknownSyntaxError: 0xC122,
}


@dataclass(frozen=True)
class _Failure:
    header: Header | None
    reason: int
    status: int
    """Of the request, if nothing is stored and all else fails alike."""


@blueprint.post("/studies")
@blueprint.post(STUDY)
def store(**uids: str) -> Response:
    media_type = media.metadata_type()
    request.max_content_length = sys.maxsize  # The spool limits each object.
    upload = _Upload(uids.get("StudyInstanceUID", ""), _issuer())
    try:
        read_objects(archive().files, upload.take)
    except InvalidInputError as error:
        upload.fail(error, None)
    except ClientDisconnected:
        upload.fail(InvalidInputError("The body broke off"), None)
    finally:
        if upload.stored:
            auditing.record(Action.IMPORT, (each.study.uid for each in upload.stored), "STOW-RS")
    return upload.response(media_type)


def _issuer() -> str:
    issuer = request.args.get("IssuerOfPatientID", "").strip()
    if len(issuer) > _LONGEST_ISSUER or "\\" in issuer or not issuer.isprintable():
        raise InvalidInputError(f"IssuerOfPatientID has up to {_LONGEST_ISSUER} characters of text")
    if {*request.args} - {"IssuerOfPatientID", "accept", "charset"}:
        raise InvalidInputError("The one parameter of STOW-RS is IssuerOfPatientID")
    return issuer


class _Upload:
    def __init__(self, study_uid: str, issuer: str) -> None:
        self.stored: list[Header] = []
        self._failures: list[_Failure] = []
        self._warnings: dict[str, None] = {}
        self._study_uid, self._issuer = study_uid, issuer
        # Longer than an AE title can be, so that no token passes for a peer.
        self._caller = Caller(f"STOW-RS request of {principal().name}", address())

    def take(self, spool: Spool) -> None:
        header = None
        try:
            spool.flush()
            header = read_header(spool.content, self._issuer)
            self._check(header)
            source, issuer = self._caller.ae_title, self._issuer
            outcome = receive(
                archive(), spool, source=source, priority=Priority.LIVE, issuer=issuer
            )
        except Exception as error:
            self.fail(error, header)
            return
        self.stored.append(header)
        if outcome is StoreOutcome.CONFLICT:
            self._warnings["An instance has a known UID and other content. Both are kept"] = None

    def fail(self, error: Exception, header: Header | None) -> None:
        reason, comment = statuses.explain(error, _REASONS, f"A {self._caller.ae_title}")
        note_refused_object(archive().database, self._caller, error, reason)
        if isinstance(error, TooLargeError):
            status = 413
        elif isinstance(error, InvalidInputError):
            status = 409 if header or isinstance(error, MismatchError) else 400
        else:
            status = 503 if reason == statuses.OUT_OF_RESOURCES else 500
        self._failures.append(_Failure(header, reason, status))
        self._warnings[comment] = None

    def response(self, media_type: str) -> Response:
        addresses = Addresses.here()
        studies = {each.study.uid for each in self.stored}
        row = (
            addresses.of_uids(*studies) if len(studies) == 1 else "",
            [(*_names(each.header), each.reason) for each in self._failures if each.header],
            [
                (
                    *_names(each),
                    addresses.of_uids(each.study.uid, each.series.uid, each.instance.uid),
                )
                for each in self.stored
            ],
            [(each.reason,) for each in self._failures if not each.header],
        )
        # The URL is there even if it is empty, and a sequence only if it has items.
        answer = {
            tag: attribute
            for tag, attribute in json_attributes(_RESPONSE, row).items()
            if "Value" in attribute or attribute["vr"] != "SQ"
        }
        body = as_xml(answer) if media_type == media.XML else json.dumps(answer)
        response = Response(body, self._status(), content_type=media_type)
        for warning in [*self._warnings][:_MOST_WARNINGS]:
            media.warn(response, addresses.base, warning)
        return response

    def _check(self, header: Header) -> None:
        if header.instance.sop_class not in contexts.STORAGE_CLASSES:
            raise _UnknownClassError("The SOP class is not a standard one of a patient's objects")
        if header.instance.transfer_syntax not in contexts.STORAGE_SYNTAXES:
            raise _UnknownSyntaxError("The transfer syntax is not supported")
        if self._study_uid not in ("", header.study.uid):
            raise MismatchError("The object belongs to another study than the address names")

    def _status(self) -> int:
        if self.stored:
            return 202 if self._failures else 200
        kinds = {failure.status for failure in self._failures}
        return kinds.pop() if len(kinds) == 1 else 409


def _names(header: Header) -> tuple[str, str]:
    return header.instance.sop_class, header.instance.uid
