"""The addresses of the Studies service, and the stored files that each stands for."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, urlencode

from flask import request
from werkzeug.exceptions import Conflict

from haustra.archive import Archive
from haustra.audit.audit_log import Action
from haustra.errors import InvalidInputError, NotFoundError
from haustra.jobs.completion import refuse_crashing_frames
from haustra_dicom.query.keys import UNIQUE_KEYS, Level
from haustra_dicom.query.retrieval import PATIENT_KEYS, AmbiguousError, StoredFile, files_of
from haustra_server.web import auditing
from haustra_server.web.context import archive

ROOT = "/dicom-web"
STUDY = "/studies/<StudyInstanceUID>"
SERIES = f"{STUDY}/series/<SeriesInstanceUID>"
INSTANCE = f"{SERIES}/instances/<SOPInstanceUID>"
FRAMES = f"{INSTANCE}/frames/<frames>"
COLLECTIONS = "studies", "series", "instances"


@dataclass(frozen=True)
class Addresses:
    """Makes the URLs in an answer, also once the request's context is gone."""

    base: str
    patient: str
    """The query that tells apart patients who share a UID, if the request had one."""

    @classmethod
    def here(cls) -> Self:
        host, port = request.host, request.environ["SERVER_PORT"]
        # dicomweb-client leaves the port out of its Host header.
        careless = request.user_agent.string.startswith("python-requests/")
        bare = host.endswith("]") or ":" not in host
        if (
            careless
            and bare
            and port not in ("80", "443")
            and not archive().settings.behind_tls_proxy
        ):
            host += f":{port}"
        keys = urlencode(_patient_keys(), quote_via=quote) if request.method != "POST" else ""
        return cls(f"{request.scheme}://{host}{request.script_root}{ROOT}", keys and f"?{keys}")

    def of_uids(self, *uids: str) -> str:
        return self.base + "".join(map("/{}/{}".format, COLLECTIONS, uids))

    def of(self, file: StoredFile, more: str = "") -> str:
        instance = self.of_uids(file.study_uid, file.series_uid, file.sop_instance_uid)
        return instance + more + self.patient


def addressed_files() -> list[StoredFile]:
    """The files that the request's address names. Asking for them goes into the audit trail."""
    parts = request.view_args or {}
    uids = {keyword: parts[keyword] for keyword in UNIQUE_KEYS if keyword in parts}
    level = Level(len(uids))
    single = not any("\\" in uid or "*" in uid for uid in uids.values())
    try:
        files = files_of(archive(), uids | _patient_keys(), level) if single else []
    except AmbiguousError as error:
        raise Conflict(str(error)) from None
    if not files:
        name = "instance" if level is Level.IMAGE else level.name.lower()
        raise NotFoundError(f"There is no such {name}")
    auditing.record(Action.RETRIEVE, [files[0].study_uid], "WADO-RS")
    return files


def frame_numbers(text: str, file: StoredFile) -> list[int]:
    if not re.fullmatch("[0-9]{1,9}(,[0-9]{1,9})*", text):
        raise InvalidInputError("Frames are numbers from 1, with commas between them")
    numbers = [*map(int, text.split(","))]
    if len({*numbers}) < len(numbers):
        raise InvalidInputError("A frame is named twice")
    for number in numbers:
        if not 1 <= number <= file.frame_count:
            raise NotFoundError(f"There is no frame {number}: the instance has {file.frame_count}")
    return numbers


def before_decoding(opened: Archive, file: StoredFile, numbers: Container[int]) -> None:
    """Refuse a frame that has killed workers, and would kill the web server too."""
    with opened.database.read() as connection:
        refuse_crashing_frames(connection, file.instance_id, numbers)


def _patient_keys() -> dict[str, str]:
    """What the request says of the patient, for a UID that several have."""
    return {key: request.args[key] for key in PATIENT_KEYS if key in request.args}
