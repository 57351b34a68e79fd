"""Storage Commitment Push Model, as its provider (PS3.4 annex J)."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa
from pydicom import DataElement, Dataset, config

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.db import schema
from haustra.errors import ForbiddenError, InvalidInputError, TooLargeError, UnavailableError
from haustra.pacs import outbox
from haustra.pacs.outbox import Claim, State
from haustra.pacs.peers import Right, find_peer
from haustra.pacs.storage_commitment import CommitmentResult, Failure, Reference, check
from haustra_dicom.encoding import values
from haustra_server.dimse import statuses
from haustra_server.dimse.callers import Caller, refusal
from haustra_server.dimse.contexts import STORAGE_CLASSES, STORAGE_COMMITMENT
from haustra_server.dimse.outbound import NATIVE, connect
from haustra_server.dimse.protocol.commands import Command, CommandField
from haustra_server.dimse.protocol.messages import Channel

MAX_WAITING = 10_000
"""Reports that one peer has yet to take."""

_INSTANCE = "1.2.840.10008.1.20.1.1"
_REQUEST_COMMITMENT = 1
_ALL_COMMITTED, _FAILURES_EXIST = 1, 2
# PS3.7 10.1.4.1.10.
_NO_SUCH_INSTANCE, _NO_SUCH_ACTION = 0x0112, 0x0123
_STATUSES: dict[type[Exception], int] = {
    ForbiddenError: 0x0124,
    TooLargeError: 0x0213,
    UnavailableError: 0x0213,
    InvalidInputError: 0x0115,
    Exception: 0x0110,
}
_WORDS = {
    None: "committed",
    Failure.NO_SUCH_OBJECT: "not here",
    Failure.PROCESSING: "damaged or with a UID in conflict",
    Failure.OTHER_CLASS: "of another SOP class",
    Failure.CLASS_NOT_SUPPORTED: "of a class that is not stored",
    Failure.TRANSACTION_IN_USE: "under a Transaction UID in use",
}


def on_action(archive: Archive, caller: Caller, channel: Channel, request: Command) -> None:
    """Success says only that a report will come: on this association if there is no other way."""
    if request.requested_instance != _INSTANCE or request.action != _REQUEST_COMMITMENT:
        channel.discard(request)
        known = request.requested_instance == _INSTANCE
        channel.send(request.response(_NO_SUCH_ACTION if known else _NO_SUCH_INSTANCE))
        return
    try:
        asked = _read(channel.decoded(request))
        caller.require(Right.STORE)
        if caller.can_be_called:
            _queue(archive, caller, asked)
    except Exception as error:
        channel.send(refusal(archive.database, caller, request, error, _STATUSES))
        return
    channel.send(request.response(statuses.SUCCESS))
    if not caller.can_be_called:
        event, report, _ = _report(archive, caller, asked)
        context, number = channel.contexts[request.context_id], channel.next_message_id()
        command = Command(
            CommandField.EVENT_REPORT,
            context.id,
            True,
            STORAGE_COMMITMENT,
            _INSTANCE,
            number,
            event=event,
        )
        channel.send(command, context.encode(report))


def send_report(archive: Archive, claim: Claim) -> str:
    """The errand. The objects are read back at each attempt, so that no report is out of date."""
    if not archive.settings.storage_commitment:
        raise InvalidInputError("Storage Commitment has been turned off")
    peer = find_peer(archive.database, claim.errand.peer)
    proposals = [(STORAGE_COMMITMENT, NATIVE)]
    call = partial(connect, archive.settings, peer, proposals, provide=[STORAGE_COMMITMENT])
    if claim.errand.attempts > 1:  # A tower that is off for the night should cost no reading.
        with call():
            pass
    asker = Caller(peer.ae_title, claim.details["address"], peer.allow)
    event, report, summary = _report(archive, asker, claim.details)
    with call() as link:
        response = link.ask(
            CommandField.EVENT_REPORT, STORAGE_COMMITMENT, report, instance=_INSTANCE, event=event
        )
    if response.status:
        raise UnavailableError(f"{peer.ae_title} answered the report with {response.outcome}")
    return summary


def _read(information: Dataset) -> dict[str, Any]:
    items = information.get("ReferencedSOPSequence") or []
    keywords = "ReferencedSOPClassUID", "ReferencedSOPInstanceUID"
    named = dict.fromkeys(tuple(values.text(item, each) for each in keywords) for item in items)
    transaction = values.text(information, "TransactionUID")
    uids = [transaction, *(each for pair in named for each in pair)]
    if not named or not all(each.isascii() and 0 < len(each) <= 64 for each in uids):
        raise InvalidInputError("The Transaction UID or a reference is missing or malformed")
    return {"transaction": transaction, "references": [*named]}


def _queue(archive: Archive, caller: Caller, asked: dict[str, Any]) -> None:
    """A request that is repeated word for word is one request."""
    ae_title, prefix, rows = caller.ae_title, f"{asked['transaction']} ", schema.errands.c
    key = prefix + hashlib.sha256(json.dumps(asked).encode()).hexdigest()
    rival = rows.key.startswith(prefix, autoescape=True) & (rows.key != key)
    counts = sa.select(sa.func.count(), sa.func.count().filter(rival)).filter_by(
        kind=outbox.Kind.COMMITMENT.value, peer=ae_title, state=State.WAITING.value
    )
    with archive.database.write() as connection:
        waiting, rivals = connection.execute(counts.select_from(schema.errands)).one()
        if waiting >= MAX_WAITING:
            raise TooLargeError(f"{MAX_WAITING} reports already wait to be taken")
        details = asked | {"in_use": bool(rivals), "address": caller.address}
        outbox.add(
            connection, outbox.Kind.COMMITMENT, ae_title, key, asked_by=ae_title, details=details
        )


def _report(archive: Archive, asker: Caller, asked: dict[str, Any]) -> tuple[int, Dataset, str]:
    """Its event type, its data set, and what it says in words."""
    references = [Reference(*pair) for pair in asked["references"]]
    if asked.get("in_use"):
        findings = [CommitmentResult(each, Failure.TRANSACTION_IN_USE) for each in references]
    else:
        storable = [each for each in references if each.sop_class in STORAGE_CLASSES]
        findings = check(archive, storable, asker.ae_title, may_query=Right.QUERY in asker.rights)
        findings += (
            CommitmentResult(each, Failure.CLASS_NOT_SUPPORTED)
            for each in references
            if each.sop_class not in STORAGE_CLASSES
        )
    counts = Counter(finding.failure for finding in findings)
    summary = "Objects: " + ", ".join(
        f"{counts[key]} {_WORDS[key]}" for key in _WORDS if counts[key]
    )
    studies = filter(None, (finding.study_uid for finding in findings))
    detail = f"Storage Commitment. {summary}"
    audit_log.record(archive.database, asker.actor, audit_log.Action.QUERY, studies, detail)
    event = _FAILURES_EXIST if any(counts) else _ALL_COMMITTED
    return event, _data_set(asked["transaction"], findings), summary


def _data_set(transaction: str, findings: Sequence[CommitmentResult]) -> Dataset:
    report = _with_uids(TransactionUID=transaction)
    for (sop_class, uid), failure, _ in findings:
        item = _with_uids(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=uid)
        if failure:
            item.FailureReason = failure.value
        keyword = "FailedSOPSequence" if failure else "ReferencedSOPSequence"
        report.setdefault(keyword, []).value.append(item)
    return report


def _with_uids(**uids: str) -> Dataset:
    """As the requester wrote them, valid or not."""
    dataset = Dataset()
    for keyword, value in uids.items():
        dataset.add(DataElement(keyword, "UI", value, validation_mode=config.IGNORE))
    return dataset
