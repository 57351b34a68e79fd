"""Which results earn a card: each exam's best frame, and that of each lesion that matches well."""

from collections.abc import Mapping, Sequence

from haustra.archive import Archive
from haustra.catalog.lookup import ExamEntry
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

    def ask(exams: int, patient: int | None = None) -> list[Result]:
        def grouped(group: str, k: int) -> list[Result]:
            scope = "prior" if earlier else "all"
            asked = parse_parameters({**options, "scope": scope, "group": group, "k": k})
            return search(archive, subject, asked, patient=patient)

        frames = grouped("frame", _FRAMES)
        # A long video must not hide the other exams.
        hidden = len(frames) == _FRAMES and len({f.study_instance_uid for f in frames}) < exams
        return frames + grouped("study", exams) if hidden else frames

    results = ask(len(history) + OTHERS)
    if len(history) > (1 if earlier else 0):
        # Strangers could keep the patient's frames from the list, or from the check of keypoints.
        own = ask(len(history), history[0].patient_key)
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
            alike = best.grade == result.grade and bool(best.verified) == bool(result.verified)
            if not seen and alike:
                kept.clear()
            kept.append((result, lesions))
    return sorted((found for kept in exams.values() for found in kept), key=lambda f: -f[0].score)
