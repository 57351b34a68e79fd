"""Pooling writing over frames, and keeping it on disk."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from haustra.export.cleaned import HeldBack
from haustra.features.masks import erode
from haustra.features.view import FieldOfView
from haustra_workers.cleaning.examination import Findings
from haustra_workers.cleaning.notes import Notes
from haustra_workers.cleaning.pool import Pool

FRAME = 360, 480
WORD = np.s_[150:180, 200:300]


def field_at(x, y):
    return FieldOfView(x, y, np.ones((200, 260), bool))


def word_in(field, shrink=1):
    written = np.zeros(FRAME, bool)
    written[WORD] = True
    return written[field.window][::shrink, ::shrink].copy()


def pool_of(written, plain):
    field = field_at(100, 60)
    one, none = (Pool.of_frame(word_in(field) & on, field, FRAME) for on in (True, False))
    return sum([one] * (written - 1) + [none] * plain, one)


@given(st.integers(60, 190), st.integers(0, 140), st.sampled_from([1, 2]))
def test_writing_keeps_its_place_in_the_frame_wherever_the_field_is(x, y, shrink):
    field = field_at(x, y)
    word = word_in(field, shrink)
    blank = pool_of(2, 1).to_blank(np.zeros_like(word), field, FRAME)
    assert blank[erode(word, 3)].all()
    assert not blank[erode(~word, 3)].any()


@given(st.integers(1, 12), st.integers(0, 40), st.booleans())
def test_rarer_writing_is_blanked_only_where_a_frame_is_in_doubt(written, plain, doubt):
    field, share = field_at(100, 60), written / (written + plain)
    blank = pool_of(written, plain).to_blank(np.full((200, 260), doubt), field, FRAME)
    assert blank.any() == ((written > 1 and share >= 0.4) or (doubt and share >= 0.1))


def test_notes_give_back_what_was_put(tmp_path):
    rng, notes = np.random.default_rng(0), Notes(tmp_path)
    field, masks = FieldOfView(3, 5, rng.random((9, 13)) < 0.5), rng.random((3, 7, 11)) < 0.5
    found = Findings(field, *masks, doubt=0.25, held_back=None)
    notes.put("../a/1", found)
    notes.put("b", Findings(field, *masks, doubt=1.0, held_back=HeldBack.NOT_MUCOSA))
    back = notes.get("../a/1")
    assert (back.field.x, back.field.y) == (3, 5)
    assert np.array_equal(back.field.mask, found.field.mask)
    for name in "blank", "written", "doubtful":
        assert np.array_equal(getattr(back, name), getattr(found, name))
    assert (back.doubt, back.held_back) == (0.25, None)
    assert notes.get("b").held_back is HeldBack.NOT_MUCOSA


def test_notes_count_past_a_byte(tmp_path):
    notes = Notes(tmp_path)
    for written in 200, 55, 1:
        notes.add("layout", pool_of(written, 0))
    assert np.array_equal(notes.pool("layout").votes, pool_of(256, 0).votes)
