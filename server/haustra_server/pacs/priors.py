"""The errand that fetches a patient's earlier endoscopies."""

import re
from collections.abc import Collection
from contextlib import closing
from datetime import date

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.catalog import lookup
from haustra.catalog.headers import Patient
from haustra.catalog.lookup import ExamEntry
from haustra.catalog.patient_identity import fold_name, is_placeholder
from haustra.catalog.study_datetime import UNDATED, earliest_moment, latest_moment
from haustra.errors import InvalidInputError, UnavailableError
from haustra.pacs.outbox import Claim
from haustra.pacs.peers import find_peer
from haustra_server.pacs.listing import Listing, RemoteExam, Window, newest_first, owners_of
from haustra_server.pacs.pulling import Puller
from haustra_server.pacs.remote import Remote

_EVER = Window(date(1970, 1, 1), date(2199, 12, 31))


def fetch_priors(archive: Archive, claim: Claim) -> str:
    if archive.settings.priors_from != claim.errand.peer:
        raise InvalidInputError("HAUSTRA_PRIORS_FROM no longer names this peer")
    with archive.database.read() as connection:
        exam = lookup.find_exam(connection, claim.errand.exam_id or 0)
    if is_placeholder(exam.patient_id):
        return "The patient's ID is blank or a placeholder"
    with closing(Remote(archive, find_peer(archive.database, claim.errand.peer))) as remote:
        listing, who = Listing(remote), audit_log.system("priors")
        detail = f"for this patient's earlier exams, at {remote.peer.ae_title}"
        audit_log.record(
            archive.database, who, audit_log.Action.QUERY, [exam.study_instance_uid], detail
        )
        # DICOM cannot escape these. A question mark matches them, and as little else as can be.
        listed = listing.exams(_EVER, PatientID=re.sub(r"[*\\]", "?", exam.patient_id))
        same_id = [one for one in listed if one.patient.identifier == exam.patient_id]
        namesakes, puller = {one.patient for one in same_id}, Puller(archive, remote, who)
        earlier = [one for one in same_id if _is_earlier(one, exam) and puller.may_want(one)]
        earlier, outcomes = newest_first(earlier), []
        for one in earlier:
            if all(_is_theirs(owner, exam, namesakes) for owner in owners_of(remote, one)):
                outcomes.append(puller.pull(one))
    if problems := [outcome.problem for outcome in outcomes if outcome.problem]:
        raise UnavailableError(problems[0])
    if listing.gaps:
        raise InvalidInputError(
            f"{remote.peer.ae_title} caps its answers, so priors may be missing"
        )
    counts = {
        "Earlier endoscopies fetched": sum(bool(one.fetched) for one in outcomes),
        "already here": sum(one.was_here for one in outcomes),
        "also filed here under another patient, see Review": sum(one.disputed for one in outcomes),
        "deleted here, so left": sum(one.deleted for one in outcomes),
        "exams left as perhaps another person's": len(earlier) - len(outcomes),
    }
    said = [f"{what}: {count}" for what, count in counts.items()]
    return "; ".join(said[:1] + [text for text in said[1:] if not text.endswith(": 0")])


def _is_earlier(other: RemoteExam, exam: ExamEntry) -> bool:
    # An undated exam has only just arrived.
    began = earliest_moment(exam.study_date, exam.study_time) or UNDATED
    return other.uid != exam.study_instance_uid and latest_moment(other.date, other.time) < began


def _is_theirs(other: Patient, exam: ExamEntry, namesakes: Collection[Patient]) -> bool:
    """Where a birth date is missing, the name must agree, and the ID be no one else's."""
    if (other.issuer, other.identifier) != (exam.issuer, exam.patient_id):
        return False
    if other.birth_date and exam.birth_date:
        return other.birth_date == exam.birth_date
    born = {one.birth_date for one in namesakes if one.issuer == exam.issuer} | {exam.birth_date}
    alone = len(born - {""}) < 2 and not exam.held
    return alone and fold_name(other.name) == fold_name(exam.patient_name)
