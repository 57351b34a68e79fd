"""Previewing an import, and carrying out exactly what was previewed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sqlalchemy as sa

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.audit.studies_accessed import studies_in
from haustra.batching import batches
from haustra.db.engine import Lock
from haustra.errors import StaleError
from haustra.lesions import Findings, Histology, Lesion, lesions_of_studies, update_lesion
from haustra.lesions.types import MAX_LABEL
from haustra.pathology.reading import LabFile, LabRow, read_file
from haustra.pathology.specimens import Match, find_lesions
from haustra.pathology.study_matching import CandidateStudies, CandidateStudy
from haustra.pathology.types import Column, Options, Outcome, Plan, PlannedRow, Refusal, Target
from haustra.pathology.wording import categorise, is_result, same_words

_DEFAULTS = Options()
_STUDIES_AT_ONCE = 200


def preview(archive: Archive, data: bytes, options: Options = _DEFAULTS) -> Plan:
    """What importing a CSV or XLSX file would do. Nothing is changed."""
    file = read_file(data, options)
    with archive.database.read() as connection:
        return _plan(connection, file, options)


def apply(
    archive: Archive,
    data: bytes,
    token: str,
    options: Options = _DEFAULTS,
    by: audit_log.Actor | None = None,
) -> Plan:
    """Record the results of the plan that has this token: all of them, or none."""
    file = read_file(data, options)
    with archive.database.write(Lock.CATALOGUE) as connection:
        plan = _plan(connection, file, options)
        if plan.token != token:
            raise StaleError(
                "Nothing was recorded: the file, the options or the lesions are not as they were "
                "in the preview. Preview it again"
            )
        for row in plan.rows:
            if row.target and row.outcome is Outcome.RECORD:
                result = Findings(
                    histology=row.histology,
                    histology_text=row.histology_text,
                    histology_source=row.histology_source,
                )
                update_lesion(connection, row.target.lesion_id, result, row.target.revision)
        study_uids = studies_in(connection, plan.rows)
        audit_log.record_in(
            connection,
            by or audit_log.command_line(),
            audit_log.Action.EDIT,
            study_uids,
            "pathology",
        )
    return plan


def _plan(connection: sa.Connection, file: LabFile, options: Options) -> Plan:
    known = CandidateStudies(connection, file.rows)
    studies = [known.find(row) for row in file.rows]
    matches = _matches(connection, file.rows, studies, known.strays(file.rows, studies))
    rows = []
    for row, study in zip(file.rows, studies, strict=True):
        planned = _unplaced(row, options)
        if isinstance(study, Refusal):
            rows.append(_refused(planned, row.refusal or study))
            continue
        match = next(matches[study.id])
        if isinstance(match, Match):
            planned = _placed(planned, study, match)
        # An unreadable row keeps its lesion, so that another row for it is seen to be a second.
        refusal = row.refusal or (match if isinstance(match, Refusal) else None)
        rows.append(_refused(planned, refusal) if refusal else planned)
    rows = _without_duplicates(rows)
    counts = Counter(row.outcome for row in rows)
    token = hashlib.sha256(repr(rows).encode()).hexdigest()[:16]
    return Plan(token, {one: counts[one] for one in Outcome if counts[one]}, file.notes, rows)


def _matches(
    connection: sa.Connection,
    rows: Sequence[LabRow],
    studies: Sequence[CandidateStudy | Refusal],
    strays: defaultdict[int, list[LabRow]],
) -> dict[int, Iterator[Match | Refusal]]:
    """By a study's id, what each of its rows fits, in the file's order."""
    rows_of_study = defaultdict(list)
    for row, study in zip(rows, studies, strict=True):
        if isinstance(study, CandidateStudy):
            rows_of_study[study.id].append(row)
    lesions = _lesions(connection, list(rows_of_study))
    return {
        study_id: iter(find_lesions(own, strays[study_id], lesions[study_id]))
        for study_id, own in rows_of_study.items()
    }


def _lesions(connection: sa.Connection, study_ids: list[int]) -> defaultdict[int, list[Lesion]]:
    found = defaultdict(list)
    for some in batches(study_ids, _STUDIES_AT_ONCE):
        for lesion in lesions_of_studies(connection, some):
            found[lesion.exam_id].append(lesion)
    return found


def _unplaced(row: LabRow, options: Options) -> PlannedRow:
    words = row.values[Column.HISTOLOGY]
    source = " ".join(filter(None, [options.source or "Pathology lab", row.values[Column.REPORT]]))
    return PlannedRow(
        sheet=row.sheet,
        line=row.line,
        cells=row.cells,
        outcome=Outcome.NO_RESULT,
        reason="The row gives no result",
        target=None,
        histology=categorise(words) if is_result(words) else None,
        histology_text=words,
        histology_source=source[:MAX_LABEL],
    )


def _refused(row: PlannedRow, refusal: Refusal) -> PlannedRow:
    """A row that has no result to record, such as a footer, is no one's problem."""
    if not is_result(row.cells[Column.HISTOLOGY]):
        return row
    return replace(row, outcome=refusal.outcome, reason=refusal.reason)


def _placed(row: PlannedRow, study: CandidateStudy, match: Match) -> PlannedRow:
    lesion = match.lesion
    target = Target(
        lesion_id=lesion.id,
        number=lesion.number,
        revision=lesion.revision,
        exam_id=study.id,
        patient_id=study.values[Column.PATIENT_ID],
        patient_name=study.patient_name,
        study_date=study.values[Column.DATE],
        accession_number=study.values[Column.ACCESSION],
    )
    if row.histology is None:
        return replace(row, target=target)
    outcome, reason = _compared(row.histology, row.histology_text, match)
    return replace(row, target=target, outcome=outcome, reason=reason)


def _compared(category: Histology, words: str, match: Match) -> tuple[Outcome, str]:
    """The same words are the same result, even where a clinician has chosen another category."""
    lesion = match.lesion
    if same_words(lesion.histology_text, words):
        return Outcome.UNCHANGED, "Already recorded"
    if lesion.histology is None or (lesion.histology is category and not lesion.histology_text):
        return Outcome.RECORD, f"Matched by {match.basis}"
    recorded = lesion.histology_text or lesion.histology.label
    return Outcome.CONFLICT, f"“{recorded}” is recorded: if that is wrong, change it on the lesion"


def _without_duplicates(rows: Sequence[PlannedRow]) -> list[PlannedRow]:
    claims = defaultdict(list)
    for row in rows:
        if row.target:
            claims[row.target.lesion_id].append(f"{row.sheet} line {row.line}".lstrip())

    def checked(row: PlannedRow) -> PlannedRow:
        lines = claims[row.target.lesion_id] if row.target else []
        if len(lines) < 2 or row.outcome is Outcome.UNREADABLE:
            return row
        reason = f"{len(lines)} rows fit this lesion ({', '.join(lines[:5])}): keep one"
        return replace(row, outcome=Outcome.DUPLICATE, reason=reason)

    return [checked(row) for row in rows]
