"""Rendered exams for the demo: a few patients who come back, and show the same sites again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from io import BytesIO

from pydicom import dcmread, uid
from pynetdicom import AE

from haustra import render
from haustra.errors import UnavailableError
from haustra.pictures import encode_jpeg
from haustra.settings import Settings
from haustra_dicom.pictures import Exam, derived_uid, wrap_picture

VISITS, SITES = 3, 4
_FIRST_VISIT = datetime.fromisoformat("2022-02-07T08:30")
_SIDE = 512


@dataclass(frozen=True)
class DemoFrame:
    patient: int
    visit: int
    site: int
    file: bytes


def demo_frames(patients: int) -> Iterator[DemoFrame]:
    """`VISITS` × `SITES` frames for each patient, the same on every run."""
    for visit in range(VISITS):
        for patient in range(patients):
            exam = _exam(patient, visit)
            for site in range(SITES):
                file = wrap_picture(_picture(exam, patient, visit, site), exam, site + 1)
                yield DemoFrame(patient, visit, site, file)


def send(settings: Settings, frames: Iterator[DemoFrame]) -> None:
    """Push frames through the DICOM port, as a tower would."""
    tower = AE("DEMO-TOWER")
    tower.add_requested_context(uid.VLEndoscopicImageStorage, uid.JPEGBaseline8Bit)
    association = tower.associate(settings.dicom_host, settings.dicom_port)
    try:
        for frame in frames:
            sent = association.is_established and association.send_c_store(
                dcmread(BytesIO(frame.file))
            )
            if not sent or sent.Status != 0:
                raise UnavailableError("The listener did not take the demo's frames")
    finally:
        association.release()


def _exam(patient: int, visit: int) -> Exam:
    return Exam(
        study_uid=derived_uid("demo", patient, visit),
        patient_id=f"DEMO-{patient + 1:03}",
        patient_name=f"Synthetic^Patient {patient + 1}",
        birth_date=date(1950 + 3 * patient % 40, 1, 1),
        taken=_FIRST_VISIT + timedelta(weeks=61 * visit + 7 * (patient % 8), hours=patient % 8),
        accession=f"D{patient + 1:03}-{visit + 1}",
        description="Surveillance colonoscopy" if visit else "Screening colonoscopy",
    )


def _picture(exam: Exam, patient: int, visit: int, site: int) -> bytes:
    seed = render.FIRST_HELD_OUT_SEED + 500_000 + patient * SITES + site
    scene = render.revisit(render.polyp_scene(seed), seed * VISITS + visit, roll=4.0 * (visit - 1))
    # The tissue stays from visit to visit; the lamp does not.
    look = replace(render.clean_look(seed), lamp=render.clean_look(seed * VISITS + visit).lamp)
    text = ["SYNTHETIC", exam.patient_id, f"{exam.taken:%Y-%m-%d %H:%M}", f"Image {site + 1}"]
    frame, _ = render.tower_frame(render.render(scene, look, _SIDE).rgb, patient, text)
    return encode_jpeg(frame)
