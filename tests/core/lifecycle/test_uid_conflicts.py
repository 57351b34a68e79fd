"""Deleting one of two objects with one UID loses nothing that a clinician recorded on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.in_process import put, status
from harness.lesions import GREY, read, write
from harness.objects import multi_frame
from harness.pacs import new_archive
from harness.records import ANNA, BRUNO, all_rows, still
from harness.web import TESTER, app_with, bearer
from haustra import lesions
from haustra.catalog import lookup
from haustra.catalog.lookup import FrameKey
from haustra.errors import InvalidInputError
from haustra.lesions import Findings, LesionFrame, Region, verdicts
from haustra.lesions.verdicts import Judgement
from haustra.lifecycle import uid_conflicts

BOX = Region(4, 8, 20, 10)


def stored(archive, dataset):
    put(archive, dataset)
    return max(read(archive, lookup.list_instances, limit=100), key=lambda one: one.id)


def picture(archive, patient, exam="a", number=1, pixels=GREY, **elements):
    return stored(archive, still(patient, exam, number, site=pixels, **elements))


def marked(archive, *instances, frame=1, exam_id=None, **findings):
    frames = [LesionFrame(one.sop_instance_uid, frame, one.sha256, BOX) for one in instances]
    exam_id = exam_id or instances[0].exam_id
    return write(archive, lesions.create_lesion, exam_id, Findings(**findings), frames)


def shown_on(archive, instance):
    [found] = read(archive, lesions.lesions_of_frames, [instance.frame()])
    return found


@pytest.mark.parametrize("leaving", [0, 1])
def test_marks_boxes_and_verdicts_go_to_the_object_that_stays(archive, leaving):
    pair = [picture(archive, ANNA)]
    prior = picture(archive, ANNA, "prior", date="20200101")
    pair.append(picture(archive, ANNA, pixels=np.full((96, 128, 3), 99, np.uint8)))
    gone, heir = pair[leaving], pair[1 - leaving]
    lesion = marked(archive, gone, histology="adenoma")
    for other in prior, heir:
        frames = FrameKey(gone.id, 1), FrameKey(other.id, 1)
        write(archive, verdicts.record, *frames, Judgement.SAME_LESION, "doctor")

    uid_conflicts.discard(archive, TESTER, gone.id)
    [kept] = shown_on(archive, heir)
    assert (kept.id, kept.histology) == (lesion.id, "adenoma")
    assert [mark.region for mark in kept.frames] == [
        Region(2, 4, 10, 5) if leaving else Region(8, 16, 40, 20)
    ]
    [[verdict]] = read(archive, verdicts.of_pairs, [(FrameKey(heir.id, 1), FrameKey(prior.id, 1))])
    assert verdict.actor == "doctor" and len(all_rows(archive)["verdicts"]) == 1


def test_a_refiled_exams_lesions_go_to_the_right_patient_without_their_links(archive):
    old = [picture(archive, ANNA, number=number) for number in (1, 2)]
    new = [picture(archive, BRUNO, number=number) for number in (1, 2)]
    polyp = marked(archive, *old, histology_text="Tubular adenoma", specimen="Jar A")
    unseen = marked(archive, exam_id=old[0].exam_id, note="In no frame")
    theirs = marked(archive, new[0], note="Entered since")
    hers = marked(archive, picture(archive, ANNA, "prior", date="20200101"), histology="adenoma")
    write(archive, lesions.link, polyp.id, hers.id)

    client = app_with(archive).test_client()
    for one in old:
        url = f"/api/v1/instances/{one.sop_instance_uid}?sha256={one.sha256}"
        assert client.delete(url, headers=bearer(archive)).status_code == 200
    found = {one.id: one for one in read(archive, lesions.lesions_of_study, new[0].exam_id)}
    assert found.keys() == {polyp.id, unseen.id, theirs.id} and found[theirs.id].number == 1
    kept = found[polyp.id]
    assert (kept.histology_text, kept.specimen, kept.linked) == ("Tubular adenoma", "Jar A", ())
    assert [mark.region for mark in kept.frames] == [BOX, BOX]
    assert status(archive).conflicts == 0


def test_a_lesion_that_other_frames_still_show_is_in_both_exams(archive):
    shared, own = picture(archive, ANNA), picture(archive, ANNA, number=2)
    heir = picture(archive, ANNA, "b", SOPInstanceUID=shared.sop_instance_uid)
    lesion = marked(archive, shared, own, histology="adenoma")
    uid_conflicts.discard(archive, TESTER, shared.id)
    [copy], [original] = shown_on(archive, heir), shown_on(archive, own)
    assert (copy.histology, copy.exam_id, original.id) == ("adenoma", heir.exam_id, lesion.id)
    assert [one.id for one in copy.linked] == [original.id]


def test_nothing_is_deleted_where_the_lesion_would_not_fit(archive):
    hers = picture(archive, ANNA)
    picture(archive, BRUNO, "unrelated", SOPInstanceUID=hers.sop_instance_uid)
    marked(archive, hers)
    long = stored(archive, multi_frame([GREY] * 3, "clip"))
    stored(archive, multi_frame([GREY] * 2, "clip", SOPInstanceUID=long.sop_instance_uid))
    marked(archive, long, frame=3)
    before = all_rows(archive)
    for instance, cause in (hers, "another patient's exam"), (long, "frame 3"):
        with pytest.raises(InvalidInputError, match=cause):
            uid_conflicts.discard(archive, TESTER, instance.id)
    assert all_rows(archive) == before


@pytest.mark.slow
@settings(max_examples=12)
@given(
    marks=st.lists(st.sets(st.integers(0, 3), max_size=3), min_size=1, max_size=3),
    order=st.permutations(range(3)),
    sides=st.lists(st.booleans(), min_size=3, max_size=3),
)
def test_no_order_of_deleting_loses_a_histology_or_a_mark(tmp_path_factory, marks, order, sides):
    """Three of an exam's four objects are also under another patient."""
    with new_archive(tmp_path_factory.mktemp("conflicts")) as archive:

        def recorded():
            found = read(archive, lesions.list_lesions, limit=100)
            shown = [(one, mark) for one in found for mark in one.frames]
            for one, mark in shown:
                assert read(archive, lookup.find_frame, mark.frame).exam_id == one.exam_id
            boxes = {(one.histology_text, m.sop_instance_uid, m.region) for one, m in shown}
            return {one.histology_text for one in found}, boxes

        old = [picture(archive, ANNA, number=number) for number in range(1, 5)]
        new = [picture(archive, BRUNO, number=number) for number in range(1, 4)]
        for jar, places in enumerate(marks):
            shown = [old[place] for place in places]
            marked(archive, *shown, exam_id=old[0].exam_id, histology_text=f"Jar {jar}")
        before = recorded()
        for place in order:
            uid_conflicts.discard(archive, TESTER, (old if sides[place] else new)[place].id)
            assert recorded() == before
