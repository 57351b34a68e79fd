"""The errands that send a result. It is made as it is sent, from what the archive then holds."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from importlib.metadata import version

from pydicom import Dataset

from haustra.archive import Archive
from haustra.audit import audit_log
from haustra.catalog.lookup import FrameKey
from haustra.errors import InvalidInputError, StaleError, UnavailableError
from haustra.features.depth_map import in_frame
from haustra.pacs import outbox
from haustra.pacs.outbox import Claim
from haustra.pacs.results.confirmed_priors import confirmed_frames
from haustra.pacs.results.requesting import depth_source, destination
from haustra_dicom.derived.depth import depth_image
from haustra_dicom.derived.identity import Edition
from haustra_dicom.derived.imported_image import encode
from haustra_dicom.derived.key_objects import key_object_documents
from haustra_dicom.pixels.aspect import pixel_aspect
from haustra_server.dimse import statuses
from haustra_server.dimse.outbound import NATIVE, connect
from haustra_server.dimse.protocol.commands import Command

_PROCESSING_FAILURE = 0x0110


def send_depth_map(archive: Archive, claim: Claim) -> str:
    frame = FrameKey(claim.instance_id or 0, claim.details["frame"])
    with archive.database.read() as connection:
        source, features = depth_source(connection, frame)
    grey = in_frame(features.depth_map, features.field, features.height, features.width)
    edition = _edition(archive, claim, repr(source).encode() + grey.tobytes())
    image = depth_image(source, grey, pixel_aspect(archive.files.path(source.sha256)), edition)
    _send(archive, claim, [image])
    return f"{claim.errand.peer} has stored the depth map"


def send_confirmed_priors(archive: Archive, claim: Claim) -> str:
    with archive.database.read() as connection:
        frames, objection = confirmed_frames(connection, claim.errand.exam_id or 0)
    documents = key_object_documents(frames, _edition(archive, claim, repr(frames).encode()))
    _send(archive, claim, documents)
    stored = f"{claim.errand.peer} has stored the selection in each of {len(documents)} exams"
    return f"{stored}. A frame is left out. {objection}" if objection else stored


def _edition(archive: Archive, claim: Claim, content: bytes) -> Edition:
    """The one that this errand sent before, if nothing has changed. It is noted first."""
    digest, details = (
        hashlib.sha256(version("haustra").encode() + content).hexdigest(),
        claim.details,
    )
    if details.get("digest") != digest:
        now = datetime.now().astimezone().replace(microsecond=0, tzinfo=None)
        details = details | {"digest": digest, "made_at": now.isoformat()}
        if not outbox.remember(archive.database, claim, details):
            raise StaleError("It was asked for again meanwhile")
    return Edition(digest, datetime.fromisoformat(details["made_at"]))


def _send(archive: Archive, claim: Claim, objects: Sequence[Dataset]) -> None:
    errand, settings = claim.errand, archive.settings
    peer = destination(archive.database, errand.peer)
    with connect(settings, peer, [(objects[0].SOPClassUID, NATIVE)]) as link:
        studies = [each.StudyInstanceUID for each in objects]
        detail = f"{errand.kind} to {peer.ae_title}, errand {errand.id}"
        audit_log.record(
            archive.database, audit_log.system("errands"), audit_log.Action.SEND, studies, detail
        )
        for each in objects:
            with closing(archive.files.spool()) as spool:
                spool.write(encode(each))
                spool.finish()
                _check(link.store(spool.path), peer.ae_title)


def _check(response: Command, ae_title: str) -> None:
    """PS3.4 B.2.3."""
    status = response.status or 0
    if status & 0xFF00 == statuses.OUT_OF_RESOURCES or status == _PROCESSING_FAILURE:
        raise UnavailableError(f"{ae_title} cannot store it at present ({response.outcome})")
    if status and not statuses.is_warning(status):
        raise InvalidInputError(f"{ae_title} refused it ({response.outcome})")
