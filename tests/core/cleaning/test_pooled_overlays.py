"""Pooling writing over frames."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from haustra.cleaning.pooled_overlays import Pool
from haustra.features.masks import erode
from haustra.features.view import FieldOfView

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
    return Pool(written + plain, written * Pool.of_frame(word_in(field), field, FRAME).votes)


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
