"""The worklist's search, which narrows by indexes, against its plain meaning."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from harness.in_process import put
from harness.lesions import read
from harness.objects import image
from haustra.catalog import lookup

CODES = "aBcDeF1", "AbCdE", "ab_1", "abx1", "a%", "1ab", "1Ab2"


def test_an_id_or_accession_is_found_by_its_start_in_any_case(archive):
    exams = list(pairwise(CODES))
    for identifier, accession in exams:
        put(archive, image(0, identifier, PatientID=identifier, AccessionNumber=accession))

    @given(st.sampled_from(CODES), st.integers(1, 7), st.sampled_from([str.upper, str.swapcase]))
    def check(code, length, respell):
        typed = respell(code[:length])
        wanted = {e[0] for e in exams if any(c.lower().startswith(typed.lower()) for c in e)}
        found = read(archive, lookup.list_studies, text=typed, limit=9)
        assert {exam.patient_id for exam in found} == wanted

    check()
