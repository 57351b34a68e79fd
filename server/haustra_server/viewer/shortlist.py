"""Which results earn a card: each exam's best frame, and that of each lesion that matches well."""

from collections.abc import Mapping, Sequence

from haustra.archive import Archive
from haustra.catalog import ExamEntry
from haustra.lesions import Lesion, lesions_of_frames
from haustra.search.engine import Subject, search
from haustra.search.parameters import parse_parameters
from haustra.search.results import Grade, Result

OTHERS = 10
"""The most cards of other patients."""
_FRAMES = 200

Found = tuple[Result, list[Lesion]]


def shortlist(
    archive: Archive,
    subject: Subject,
    options: Mapping[str, object],
    history: Sequence[ExamEntry],
    *,
    earlier: bool,
) -> list[Found]:
    """Best first, each with the lesions that it shows. `history` is the patient's exams."""

    def ask(scope: str, group: str, k: int) -> list[Result]:
        asked = parse_parameters({**options, "scope": scope, "group": group, "k": k})
        return search(archive, subject, asked)

    scope, exams = "prior" if earlier else "all", len(history) + OTHERS
    results = ask(scope, "frame", _FRAMES)
    if len(results) == _FRAMES:
        # Neither a long video nor a crowd of strangers may hide an exam.
        if len({result.study_instance_uid for result in results}) < exams:
            results += ask(scope, "study", exams)
        if earlier and len(history) > 1:
            own = ask("patient", "frame", _FRAMES)
            own += ask("patient", "study", len(history)) if len(own) == _FRAMES else []
            results = own + [result for result in results if not result.same_patient]

    with archive.database.read() as connection:
        shown = lesions_of_frames(connection, [result.frame for result in results])
    leading = _leading(list(zip(results, shown, strict=True)))
    uids = {exam.study_instance_uid for exam in history}
    others = [found for found in leading if found[0].study_instance_uid not in uids]
    return [found for found in leading if found[0].study_instance_uid in uids] + others[:OTHERS]


def _leading(ranked: list[Found]) -> list[Found]:
    exams: dict[object, list[Found]] = {}
    for result, lesions in ranked:
        kept = exams.setdefault((result.study_instance_uid, result.same_patient), [])
        seen = {lesion.id for _, shown in kept for lesion in shown}
        convincing = result.verified or result.grade in (Grade.STRONG, Grade.POSSIBLE)
        if not kept:
            kept.append((result, lesions))
        elif convincing and any(lesion.id not in seen for lesion in lesions):
            # Between frames of one grade, the one whose histology is known says more.
            best = kept[0][0]
            if not seen and (best.grade, best.verified) == (result.grade, result.verified):
                kept.clear()
            kept.append((result, lesions))
    return sorted((found for kept in exams.values() for found in kept), key=lambda f: -f[0].score)
