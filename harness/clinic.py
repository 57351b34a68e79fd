"""A few patients' exams, with awkward names, for the viewer's tests."""

from dataclasses import dataclass

import cv2

from harness.objects import image, rendered
from haustra import lesions
from haustra.catalog import lookup
from haustra.catalog.headers import FrameRef
from haustra.lesions import Findings, LesionFrame

SIDE = 384
SCRIPT = "<script>alert(1)</script>"

YAMADA = {"PatientName": "山田^太郎", "PatientID": "00417", "PatientBirthDate": "19600506"}
MARKUP = {"PatientName": SCRIPT, "PatientID": '"><img src=x>', "PatientBirthDate": "19710102"}
STRANGER = {"PatientName": "Quixley^Zed", "PatientID": "QZ-90210", "PatientBirthDate": "19551112"}
STRANGER_NOTES = {
    "size": "9 mm, says Quixley",
    "histology_text": "Quixley: hyperplastic",
    "histology_source": "Report for Quixley",
    "note": "Call Quixley",
}


def view(site, visit=0):
    return rendered(site, visit, SIDE)


def close_up(rgb):
    """The middle half of each side, at the size of the whole."""
    return cv2.resize(rgb[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4], (SIDE, SIDE))


def exam(name, patient, date, *pictures, first=1):
    elements = patient | {"StudyDate": date, "AccessionNumber": f"ACC-{name}"}
    return [image(rgb, name, number, **elements) for number, rgb in enumerate(pictures, first)]


@dataclass(frozen=True)
class Clinic:
    """`today` shows sites 0 and 1 again. The patient's own `prior` has the first of them, and the
    `stranger` has the second. `later` is another patient's exam, after today's.
    """

    prior: list
    today: list
    stranger: list
    later: list

    @classmethod
    def make(cls):
        return cls(
            exam("prior", YAMADA, "20220304", view(0), view(2)),
            exam("today", YAMADA, "20240403", view(0, 1), view(1, 1), close_up(view(0, 1))),
            exam("zed", STRANGER, "20230101", view(1)),
            exam("later", MARKUP, "20250102", view(3)),
        )

    @property
    def datasets(self):
        return [*self.prior, *self.stranger, *self.today, *self.later]

    def mark_lesions(self, archive):
        mark(archive, self.prior[0], segment="sigmoid", histology="adenoma", histology_text=SCRIPT)
        mark(
            archive, self.stranger[0], segment="caecum", histology="hyperplastic", **STRANGER_NOTES
        )


def stored(archive, dataset):
    with archive.database.read() as connection:
        return lookup.find_frame(connection, FrameRef(dataset.SOPInstanceUID))


def key(archive, dataset):
    """The frame as the viewer's addresses name it."""
    return f"{stored(archive, dataset).id}-1"


def mark(archive, *datasets, **findings):
    exam_id = stored(archive, datasets[0]).exam_id
    frames = [LesionFrame(dataset.SOPInstanceUID) for dataset in datasets]
    with archive.database.write() as connection:
        return lesions.create_lesion(connection, exam_id, Findings(**findings), frames)


def lesions_of(archive, dataset):
    with archive.database.read() as connection:
        return lesions.lesions_of_study(connection, stored(archive, dataset).exam_id)
