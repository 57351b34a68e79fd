import time
from datetime import UTC, datetime, timedelta

from harness.in_process import put, status
from harness.lesions import GREY, lesion, read
from harness.records import (
    ANNA,
    BRUNO,
    entry,
    findings,
    haustra,
    rejection_note,
    still,
    stored_files,
)
from harness.web import TESTER, events
from haustra.db import schema
from haustra.lifecycle import retention
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.runtime import housekeeping


def arrived(archive, dataset, days_ago):
    put(archive, dataset)
    with archive.database.write() as connection:
        for table in schema.instances, schema.rejection_notes:
            then = table.update().values(received_at=time.time() - days_ago * 86400)
            connection.execute(then.filter_by(uid=dataset.SOPInstanceUID))
    return dataset


def exam(archive, name, age, arrival=None, patient=ANNA):
    """An exam that was made `age` days ago, and came that day unless told otherwise."""
    day = "" if age is None else f"{datetime.now(UTC) - timedelta(age):%Y%m%d}"
    return arrived(archive, still(patient, name, 1, GREY, day), age if arrival is None else arrival)


def planned(archive, **policy):
    settings = archive.settings.model_copy(update={f"retention_{k}": v for k, v in policy.items()})
    return read(archive, retention.plan, settings)


def uids(plan):
    return [exam.study_instance_uid for exam in plan.exams]


def test_exams_go_oldest_first_by_age_or_size_and_some_are_spared(archive):
    old, rejected = exam(archive, "old", 900), exam(archive, "rejected", 800, patient=BRUNO)
    arrived(archive, rejection_note(rejected), 799)
    undated, ahead = exam(archive, "undated", None, 500), exam(archive, "ahead", -9000, 400)
    recent, _ = exam(archive, "recent", 100), exam(archive, "wrong clock", 9000, 1)
    lesion(archive, entry(archive, marked := exam(archive, "marked", 1000)))
    order = [one.StudyInstanceUID for one in (marked, old, rejected, undated, ahead, recent)]

    assert planned(archive).exams == []
    plan = planned(archive, days=365)
    assert (uids(plan), plan.spared) == (order[1:5], 2)
    assert uids(planned(archive, days=600, keeps_lesions=False)) == order[:3]
    assert uids(planned(archive, gb=(plan.size_after + 1) / 1e9)) == order[1:5]
    assert uids(planned(archive, gb=(plan.size_after - 1) / 1e9)) == order[1:]

    put(archive, still(ANNA, "old", 2, GREY))  # Between the plan and the deletion.
    lesion(archive, entry(archive, undated))
    assert retention.apply(archive, TESTER, plan.exams) == 2
    assert status(archive).exams == 5 and len(stored_files(archive.settings.data)) == 6
    assert findings(archive) == {}


def test_a_placeholder_date_makes_no_exam_old(tmp_path):
    archive = open_archive(Settings(data=tmp_path / "data"))
    for day in "00010101", "19000101", "19700101", "19800101":
        arrived(archive, still(ANNA, day, 1, GREY, day), 30)
    assert not planned(archive, days=3650).exams and len(planned(archive, days=20).exams) == 4


def test_nothing_goes_without_a_policy_or_in_a_dry_run(tmp_path, monkeypatch):
    archive = open_archive(Settings(data=tmp_path / "data"))
    oldest, _, _ = (exam(archive, str(age), age) for age in (9000, 900, 90))
    monkeypatch.setattr(housekeeping, "_FIRST_SECONDS", 0)
    housekeeping.Housekeeping(archive).run_due_tasks()
    assert "No retention policy" in haustra(archive.settings, "retention", "--apply", status=1)
    said = haustra(archive.settings, "retention", retention_days=1000)
    assert oldest.StudyInstanceUID in said and "1 exams would go" in said
    assert status(archive).exams == 3

    assert "Deleted 1" in haustra(archive.settings, "retention", "--days", 1000, "--apply")
    archive.settings = archive.settings.model_copy(update={"retention_days": 365})
    housekeeping.Housekeeping(archive).run_due_tasks()
    assert status(archive).exams == 1 and events(archive, action="delete")[-1].actor == "retention"
