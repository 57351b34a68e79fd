"""A verdict and the links between lesions never contradict each other."""

import pytest

from harness.clinic import YAMADA, exam, lesions_of, mark, stored
from harness.in_process import put
from harness.lesions import GREY, read, write
from haustra import lesions
from haustra.catalog.lookup import FrameKey
from haustra.errors import StaleError
from haustra.lesions import verdicts
from haustra.lesions.verdicts import Judgement

YEARS = 2020, 2022, 2024


class Site:
    """One lesion in each of three exams, all linked. The newest exam was received first."""

    def __init__(self, archive):
        self.archive, self.frames, self.keys, ids = archive, {}, {}, []
        for year in reversed(YEARS):
            [frame] = exam(str(year), YAMADA, f"{year}0101", GREY)
            put(archive, frame)
            self.frames[year], self.keys[year] = frame, FrameKey(stored(archive, frame).id)
            ids.append(mark(archive, frame, histology="adenoma").id)
            if len(ids) > 1:
                write(archive, lesions.link, ids[0], ids[-1])

    def judge(self, a, b, judgement, actor="doctor"):
        return write(self.archive, verdicts.record, self.keys[a], self.keys[b], judgement, actor)

    def take_back(self, a, b, actor):
        return write(self.archive, verdicts.take_back, self.keys[a], self.keys[b], actor)

    def borrowed(self):
        """The year whose histology each exam's lesion shows as that of its site."""
        earlier = [lesions_of(self.archive, self.frames[year])[0].earlier for year in YEARS]
        return [one and int(one.study_date[:4]) for one in earlier]


@pytest.mark.parametrize(
    ("same", "wrong", "borrowed"),
    [
        (None, (2024, 2022), [None, 2020, None]),
        (None, (2020, 2024), [None, 2020, None]),
        (None, (2022, 2020), [None, None, None]),
        ((2024, 2022), (2022, 2020), [None, None, 2022]),
        ((2024, 2020), (2022, 2020), [None, None, 2020]),
    ],
)
def test_a_wrong_match_leaves_only_links_that_still_have_a_ground(archive, same, wrong, borrowed):
    site = Site(archive)
    if same:
        site.judge(*same, Judgement.SAME_LESION)
    assert site.borrowed() == [None, 2020, 2022]
    site.judge(*wrong, Judgement.WRONG_MATCH)
    assert site.borrowed() == borrowed


def test_a_link_lasts_until_the_last_who_confirmed_it_takes_that_back(archive):
    site = Site(archive)
    for actor in "one", "two":
        site.judge(2024, 2022, Judgement.SAME_LESION, actor)
    with pytest.raises(StaleError):
        site.take_back(2024, 2022, "three")
    assert site.take_back(2022, 2024, "two") == []
    assert [lesion.study_date for lesion in site.take_back(2024, 2022, "one")] == ["20240101"]
    assert site.borrowed() == [None, 2020, None]
    assert read(archive, verdicts.of_pairs, [(site.keys[2024], site.keys[2022])]) == [[]]
