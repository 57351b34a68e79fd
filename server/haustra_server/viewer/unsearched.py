"""What a search could not look at, so that "no match" is never said of it."""

from collections.abc import Sequence

import sqlalchemy as sa

from haustra.catalog.lookup import SERVING, ExamEntry
from haustra.catalog.patient_identity import is_placeholder
from haustra.catalog.study_datetime import earliest_datetime, latest_datetime
from haustra.db.schema import jobs, patients
from haustra_server.viewer.wording import counted


def of_patient(
    connection: sa.Connection, exam: ExamEntry, history: Sequence[ExamEntry], *, earlier: bool
) -> list[str]:
    """A sentence for each part of the patient's `history` that is in scope and was left out."""
    in_scope, unordered = history, []
    if earlier:
        in_scope = [other for other in history if _is_before(other, exam)]
        unordered = [
            other
            for other in history
            if other.id != exam.id and not _is_before(other, exam) and not _is_before(exam, other)
        ]
    notes = []
    if pending := sum(other.pending for other in in_scope):
        verb = "is" if pending == 1 else "are"
        notes.append(f"{counted(pending, 'object')} of this patient {verb} still waiting.")
    if failed := sum(other.failed for other in in_scope):
        notes.append(f"{counted(failed, 'object')} of this patient could not be indexed.")
    if unordered and exam.study_date:
        verb = "has" if len(unordered) == 1 else "have"
        notes.append(
            f"{counted(len(unordered), 'exam')} of this patient {verb} no date or time that "
            "tells whether it was earlier. Search among any date."
        )
    if is_placeholder(exam.patient_id):
        notes.append("This exam has no real patient ID, so no other exam counts as this patient's.")
    elif _has_namesake(connection, exam):
        notes.append(
            "Another record has this patient's ID. Until an admin merges the two, its exams count "
            "as another patient's."
        )
    return notes


def is_backlog(connection: sa.Connection) -> bool:
    """Whether any object, of any patient, is on its way to being searchable."""
    waiting = sa.select(jobs.c.id).where(
        jobs.c.version_id == SERVING, jobs.c.instance_id.is_not(None), jobs.c.error.is_(None)
    )
    return connection.scalar(waiting.limit(1)) is not None


def _has_namesake(connection: sa.Connection, exam: ExamEntry) -> bool:
    """Whether a record that may be the same person's is held, or differs by a missing issuer."""
    others = sa.select(patients).filter_by(identifier=exam.patient_id)
    for other in connection.execute(others.where(patients.c.id != exam.patient_key)):
        if other.issuer == exam.issuer and (other.held or exam.held):
            return True
        births = {other.birth_date, exam.birth_date} - {""}
        if bool(other.issuer) != bool(exam.issuer) and len(births) < 2:
            return True
    return False


def _is_before(one: ExamEntry, other: ExamEntry) -> bool:
    ended = latest_datetime(one.study_date, one.study_time)
    return ended < earliest_datetime(other.study_date, other.study_time)
