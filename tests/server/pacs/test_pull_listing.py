"""Typed ranges, and listing a peer that caps its answers, even silently."""

from datetime import date, timedelta
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haustra.errors import InvalidInputError
from haustra.spreadsheets.dates import DateOrder
from haustra.spreadsheets.typed_dates import read_range
from haustra_server.pacs.listing import Listing, Window

FIRST = date(2024, 2, 27)
WINDOW = Window(FIRST, FIRST + timedelta(5))


class Capped:
    """It answers as `Remote` does, from (day, second) pairs. An exam without a time matches any."""

    peer = SimpleNamespace(ae_title="PACS", issuer="")

    def __init__(self, moments, cap, admits):
        self.cap, self.admits, self.queries = cap, admits, 0
        self.rows = [
            {
                "StudyInstanceUID": f"1.{number}",
                "PatientID": f"P{number}",
                "StudyDate": f"{FIRST + timedelta(day):%Y%m%d}",
                "StudyTime": "" if at is None else f"{at // 3600:02}{at // 60 % 60:02}{at % 60:02}",
            }
            for number, (day, at) in enumerate(moments)
        ]

    def find(self, _, returned, keys):
        self.queries += 1
        rows = [row for row in self.rows if all(fits(row[key], keys[key]) for key in keys)]
        cut = "Cut" if self.admits and len(rows) > self.cap else ""
        return [dict.fromkeys(returned, "") | row for row in rows[: self.cap]], cut


def fits(value, key):
    low, is_range, high = key.partition("-")
    return not value or (low <= value <= (high or "9") if is_range else fnmatch(value, key))


DAYS = st.integers(-1, 6)
SECONDS = st.integers(0, 43199).map(lambda half: 2 * half)


@given(
    st.lists(st.tuples(DAYS, SECONDS), max_size=40, unique=True), st.integers(2, 50), st.booleans()
)
def test_exams_at_different_times_are_all_listed(moments, cap, admits):
    listing = Listing(Capped(moments, cap, admits))
    inside = {f"1.{number}" for number, (day, _) in enumerate(moments) if 0 <= day <= 5}
    assert sorted(exam.uid for exam in listing.exams(WINDOW)) == sorted(inside)
    assert listing.gaps == []


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([None, 0, 1, 86399])), max_size=40),
    st.integers(2, 9),
    st.booleans(),
)
def test_no_exam_goes_unlisted_in_silence(moments, cap, admits):
    listing = Listing(Capped(moments, cap, admits))
    assert len(listing.exams(WINDOW)) == len(moments) or listing.gaps


def test_an_undated_exam_that_the_peer_lists_in_a_range_is_noted():
    peer = Capped([(0, 0), (1, 0), (9, 0)], 1000, False)
    peer.rows[1]["StudyDate"] = ""
    listing = Listing(peer)
    assert [exam.uid for exam in listing.exams(WINDOW)] == ["1.0"]
    assert listing.undated == {"1.1"}


def test_a_peer_without_a_cap_is_asked_little():
    peer = Capped([(-4000, 0), (-700, 0), (3, 0)], 1000, False)
    assert len(Listing(peer).exams(Window(date(1970, 1, 1), date(2199, 12, 31)))) == 3
    assert peer.queries == 3


@given(st.integers(0, 400), st.integers(1, 100))
def test_pieces_cover_a_range_once(length, size):
    pieces = Window(FIRST, FIRST + timedelta(length)).pieces(size)
    spans = [range((one.first - FIRST).days, (one.last - FIRST).days + 1) for one in pieces[::-1]]
    assert [day for span in spans for day in span] == [*range(length + 1)]


@pytest.mark.parametrize(
    ("first", "last", "order", "meant"),
    [
        ("2024", "2024", None, "2024-01-01 2024-12-31"),
        ("2024-02", "Feb 2024", None, "2024-02-01 2024-02-29"),
        ("20240305", " 2024/3/9 ", None, "2024-03-05 2024-03-09"),
        ("5.3.2024", "31.3.2024", None, "2024-03-05 2024-03-31"),
        ("3/4/2024", "today", DateOrder.MONTH_FIRST, "2024-03-04 2024-06-01"),
        ("5 March 2024", "Yesterday", None, "2024-03-05 2024-05-31"),
    ],
)
def test_dates_are_read_as_people_type_them(first, last, order, meant):
    assert " ".join(map(str, read_range(first, last, order, date(2024, 6, 1)))) == meant


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("3/4/2024", "day or the month"),
        ("2025", "before it begins"),
        ("soon", "not a date"),
        ("", "empty"),
    ],
)
def test_a_doubtful_date_is_refused(first, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_range(first, "today", None, date(2024, 6, 1))
