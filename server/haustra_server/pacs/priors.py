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
from haustra.catalog.study_datetime import UNDATED, earliest_datetime, latest_datetime
from haustra.errors import InvalidInputError, UnavailableError
from haustra.pacs.outbox import Claim
from haustra.pacs.peers import find_peer
from haustra_server.pacs.listing import Listing, RemoteStudy, Window, newest_first, owners_of
from haustra_server.pacs.pulling import Puller
from haustra_server.pacs.remote import Remote

_EVER = Window(date(1970, 1, 1), date(2199, 12, 31))


def fetch_priors(archive: Archive, claim: Claim) -> str:
    if archive.settings.priors_from != claim.errand.peer:
        raise InvalidInputError("HAUSTRA_PRIORS_FROM no longer names this peer")
    with archive.database.read() as connection:
        study = lookup.find_study(connection, claim.errand.exam_id or 0)
    if is_placeholder(study.patient_id):
        return "The patient's ID is blank or a placeholder"
    with closing(Remote(archive, find_peer(archive.database, claim.errand.peer))) as remote:
        listing, who = Listing(remote), audit_log.system("priors")
        detail = f"for this patient's earlier exams, at {remote.peer.ae_title}"
        audit_log.record(
            archive.database, who, audit_log.Action.QUERY, [study.study_instance_uid], detail
        )
        # DICOM cannot escape these. A question mark matches them, and as little else as can be.
        listed = listing.exams(_EVER, PatientID=re.sub(r"[*\\]", "?", study.patient_id))
        same_id = [one for one in listed if one.patient.identifier == study.patient_id]
        namesakes, puller = {one.patient for one in same_id}, Puller(archive, remote, who)
        earlier = [one for one in same_id if _is_earlier(one, study) and puller.may_want(one)]
        earlier, outcomes = newest_first(earlier), []
        for one in earlier:
            if all(_is_theirs(owner, study, namesakes) for owner in owners_of(remote, one)):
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


def _is_earlier(other: RemoteStudy, study: ExamEntry) -> bool:
    # An undated study has only just arrived.
    began = earliest_datetime(study.study_date, study.study_time) or UNDATED
    return other.uid != study.study_instance_uid and latest_datetime(other.date, other.time) < began


def _is_theirs(other: Patient, study: ExamEntry, namesakes: Collection[Patient]) -> bool:
    """Where a birth date is missing, the name must agree, and the ID be no one else's."""
    if (other.issuer, other.identifier) != (study.issuer, study.patient_id):
        return False
    if other.birth_date and study.birth_date:
        return other.birth_date == study.birth_date
    born = {one.birth_date for one in namesakes if one.issuer == study.issuer} | {study.birth_date}
    alone = len(born - {""}) < 2 and not study.held
    return alone and fold_name(other.name) == fold_name(study.patient_name)
