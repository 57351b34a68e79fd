"""Dismissing and deleting objects that could not be indexed, and what Status makes of trouble."""

import pytest
from pydicom.encaps import encapsulate

from harness.clinic import YAMADA, exam, mark, stored, view
from harness.in_process import drain, indexed, status
from harness.lesions import write
from harness.records import findings, haustra, stored_files
from harness.web import TESTER, app_with, bearer, events
from haustra.errors import InvalidInputError, StaleError
from haustra.features.image_files import encode_jpeg
from haustra.jobs import heartbeats
from haustra.lifecycle import failed_objects
from haustra.ops.health import read_health
from haustra.pacs import outbox, refusal_log


def damaged(name, first=1):
    [dataset] = exam(name, YAMADA, "20240101", view(2), first=first)
    dataset.PixelData = encapsulate([encode_jpeg(view(2))[:300]])
    return dataset


@pytest.mark.slow
def test_a_dismissed_object_stays_failed_and_a_deleted_one_leaves_no_file(archive):
    [sound], broken = exam("a", YAMADA, "20240101", view(0)), damaged("a", 2)
    indexed(archive, sound, broken)
    client, admin = app_with(archive).test_client(), bearer(archive)
    for dataset, expected in (sound, 409), (broken, 204):
        address = f"/api/v1/instances/{dataset.SOPInstanceUID}/dismiss"
        assert client.post(address, headers=admin).status_code == expected
    assert (status(archive).failed, status(archive).dismissed) == (0, 1)
    assert stored(archive, broken).state == "failed"

    with pytest.raises(StaleError):
        failed_objects.discard(archive, TESTER, stored(archive, sound).id)
    assert failed_objects.discard(archive, TESTER, stored(archive, broken).id).cleared
    assert stored_files(archive.settings.data) == {stored(archive, sound).sha256}
    assert status(archive).dismissed == 0 and findings(archive) == {}
    assert [event.action for event in events(archive)] == ["edit", "delete"]


@pytest.mark.slow
def test_a_dismissed_object_that_is_retried_and_fails_anew_awaits_review_again(archive):
    indexed(archive, broken := damaged("a"))
    failed_objects.dismiss(archive.database, TESTER, stored(archive, broken).id)
    haustra(archive.settings, "retry")
    drain(archive)
    assert (status(archive).failed, status(archive).dismissed) == (1, 0)


@pytest.mark.slow
def test_a_failed_object_takes_no_lesion_with_it(archive):
    indexed(archive, broken := damaged("a"))
    mark(archive, broken, histology="adenoma")
    with pytest.raises(InvalidInputError, match="lesion depends"):
        failed_objects.discard(archive, TESTER, stored(archive, broken).id)
    assert status(archive).failed == 1


def test_refusals_errands_and_a_stuck_reindex_are_troubles(archive):
    def troubles(reindex_error=None):
        write(archive, heartbeats.beat, heartbeats.WorkerState("one", "cpu", None, reindex_error))
        return " ".join(read_health(archive).troubles)

    with archive.database.write() as connection:
        outbox.add(connection, outbox.Kind.COMMITMENT, "PACS", "1", asked_by="test")
    assert "peer" not in troubles() and "refused" not in troubles()
    outbox.postpone(archive.database, outbox.claim(archive.database, [], 60), "PACS is down")
    refusal_log.record(
        archive.database, refusal_log.Cause.OBJECT, "TOWER", "127.0.0.1", "cut short"
    )
    assert "has not reached its peer" in troubles() and "was refused" in troubles()
    assert "cannot reindex. No weights" in troubles("No weights")
