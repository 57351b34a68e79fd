"""Rendered studies for the demo: a few patients who come back, and show the same sites again."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import sqlalchemy as sa
from pydicom import uid

from haustra import synthetic
from haustra.catalog.lookup import InstanceEntry, list_instances
from haustra.errors import UnavailableError
from haustra.features.image_files import encode_jpeg
from haustra.lesions import Region
from haustra.pacs.peers import Peer
from haustra.settings import Settings
from haustra.synthetic.geometry import find_surface
from haustra_dicom.derived.imported_image import ImportedStudy, derived_uid, wrap_picture
from haustra_server.dimse import outbound

VISITS, SITES = 3, 4
_FIRST_VISIT = datetime.fromisoformat("2022-02-07T08:30")
_SIDE = 512


@dataclass(frozen=True)
class DemoFrame:
    """One site of one patient at one visit, each counted from 0. It is the same on every run."""

    patient: int
    visit: int
    site: int

    @property
    def exam(self) -> ImportedStudy:
        patient, visit = self.patient, self.visit
        later = timedelta(weeks=61 * visit + 7 * (patient % 8), hours=patient % 8)
        return ImportedStudy(
            study_uid=derived_uid("demo", patient, visit),
            patient_id=f"DEMO-{patient + 1:03}",
            patient_name=f"Synthetic^Patient {patient + 1}",
            birth_date=date(1950 + 3 * patient % 40, 1, 1),
            taken=_FIRST_VISIT + later,
            accession=f"D{patient + 1:03}-{visit + 1}",
            description="Surveillance colonoscopy" if visit else "Screening colonoscopy",
        )

    def scene(self) -> synthetic.Scene:
        site, roll = synthetic.polyp_scene(self._site_seed), 4.0 * (self.visit - 1)
        return synthetic.revisit(site, self._visit_seed, roll=roll)

    def file(self) -> bytes:
        # The tissue stays from visit to visit; the lamp does not.
        lamp = synthetic.clean_look(self._visit_seed).lamp
        look = replace(synthetic.clean_look(self._site_seed), lamp=lamp)
        study, number = self.exam, self.site + 1
        text = ["SYNTHETIC", study.patient_id, f"{study.taken:%Y-%m-%d %H:%M}", f"Image {number}"]
        rgb = synthetic.render(self.scene(), look, _SIDE).rgb
        frame, _ = synthetic.tower_frame(rgb, self.patient, text)
        return wrap_picture(encode_jpeg(frame), study, number)

    def polyp_region(self) -> Region | None:
        polyp = find_surface(self.scene(), 64).polyp > 0.5
        white = np.repeat(polyp[..., None], 3, axis=2).astype(np.uint8) * 255
        frame, tissue = synthetic.tower_frame(white, self.patient, [])
        region = Region(*cv2.boundingRect(frame[..., 0] * tissue))
        return region if region.width else None

    def stored(self, connection: sa.Connection) -> InstanceEntry | None:
        known = list_instances(connection, study_uid=self.exam.study_uid, limit=SITES)
        return next((one for one in known if one.instance_number == self.site + 1), None)

    @property
    def _site_seed(self) -> int:
        return synthetic.FIRST_HELD_OUT_SEED + 500_000 + self.patient * SITES + self.site

    @property
    def _visit_seed(self) -> int:
        return self._site_seed * VISITS + self.visit


def missing_frames(connection: sa.Connection, patients: int) -> list[DemoFrame]:
    """Of each patient's `VISITS` × `SITES` frames, those that the archive lacks."""
    places = np.ndindex(VISITS, patients, SITES)
    frames = (DemoFrame(patient, visit, site) for visit, patient, site in places)
    return [frame for frame in frames if not frame.stored(connection)]


def send(settings: Settings, frames: Iterable[DemoFrame]) -> None:
    """Push frames through the DICOM port, as a tower would, each in an association of its own.

    So none is open while a frame is rendered, which can take minutes on a busy machine.
    """
    tower = settings.model_copy(update={"ae_title": "DEMO-TOWER"})
    listener = Peer(settings.ae_title, settings.dicom_host, settings.dicom_port, frozenset())
    proposals = [(uid.VLEndoscopicImageStorage, [uid.JPEGBaseline8Bit])]
    with TemporaryDirectory(prefix="haustra-demo-") as folder:
        path = Path(folder, "frame.dcm")
        for frame in frames:
            path.write_bytes(frame.file())
            with outbound.connect(tower, listener, proposals) as link:
                response = link.store(path)
            if response.status:
                raise UnavailableError(f"The listener answered a frame with {response.outcome}")
