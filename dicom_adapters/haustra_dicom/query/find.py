"""C-FIND, in Patient Root, Study Root and the private class: from a request to its answers."""

from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa
from pydicom import Dataset
from pydicom.uid import UID

from haustra.archive import Archive
from haustra.audit.audit_log import Action
from haustra.catalog.lookup import find_frame
from haustra.db.schema import instances, patients
from haustra_dicom.query import similarity
from haustra_dicom.query.execution import Query
from haustra_dicom.query.identifier import Identifier, Keys, read_identifier
from haustra_dicom.query.keys import UNIQUE_KEYS, Level
from haustra_dicom.query.matching import Options, is_universal
from haustra_dicom.query.responses import data_set_encoder

# The bytes of extended negotiation (PS3.4 C.5.1.1): relational queries, combined date and time,
# fuzzy names, time zones, enhanced multi-frame views, empty values and multiple values.
_SUPPORTED = (True, True, False, False, False, True, True)


@dataclass(frozen=True)
class Answers:
    encoded: Iterator[bytes]
    """Each answer's identifier, in the transfer syntax that was given."""
    ignores_keys: bool
    """Whether a key is not matched or not returned, so that the status is FF01."""
    action: Action
    exams: list[str]
    """With `action`, what the caller records in the audit trail before it sends anything."""


def negotiate(offered: bytes) -> bytes:
    """The reply to a FIND class's SOP Class Extended Negotiation item."""
    return bytes(able and wish == 1 for able, wish in zip(_SUPPORTED, offered, strict=False))


def find(
    archive: Archive,
    sop_class: str,
    dataset: Dataset,
    syntax: UID,
    negotiated: bytes = b"",
    issuer: str = "",
) -> Answers:
    """`negotiated` is what `negotiate` replied for this class. `issuer` is the caller's."""
    identifier = read_identifier(dataset)
    if sop_class == similarity.SIMILAR_FRAMES_FIND or similarity.asks_for_similar(dataset):
        return _find_similar(archive, dataset, identifier, syntax)
    level = identifier.level(sop_class)
    options = Options(negotiated[1:2] == b"\1", negotiated[6:7] == b"\1")
    query = Query(identifier.keys, level, options, _always(archive, identifier, level))
    if issuer and _names_no_issuer(identifier.keys):
        # The same ID from another issuer is another person.
        query.conditions.append(patients.c.issuer.in_([issuer, ""]))
    matches = query.find(archive.database)
    encode = data_set_encoder(query.returned.fields, syntax, identifier.charset)
    ignores_keys = bool(query.unmatched or query.unanswered)
    encoded = map(encode, query.returned.rows(archive.database, matches.ids))
    return Answers(encoded, ignores_keys, Action.QUERY, matches.exams)


def _names_no_issuer(keys: Keys) -> bool:
    """Whether an ID is asked for by a caller who neither gives its issuer nor would see it."""
    return "IssuerOfPatientID" not in keys and not is_universal(str(keys.get("PatientID", "")))


def _find_similar(
    archive: Archive, dataset: Dataset, identifier: Identifier, syntax: UID
) -> Answers:
    from haustra.search.engine import search

    frame, parameters = similarity.read_question(dataset)
    keys = dict.fromkeys(UNIQUE_KEYS[1:], "") | {
        name: key for name, key in identifier.keys.items() if not similarity.is_own_key(name)
    }
    query = Query(keys, Level.IMAGE, Options(), _always(archive, identifier, Level.IMAGE))
    results = search(archive, frame, parameters)
    named = instances.c.sha256.in_([result.sha256 for result in results])
    with archive.database.read() as connection:
        asked = find_frame(connection, frame)
        files = connection.execute(sa.select(instances.c.id, instances.c.sha256).where(named)).all()
    by_id = query.returned.by_id(archive.database, [file.id for file in files])
    rows = {file.sha256: by_id[file.id] for file in files if file.id in by_id}
    results = [result for result in results if result.sha256 in rows]
    encoded = []
    for rank, result in enumerate(results, 1):
        fields, row = similarity.describe(rank, result)
        encode = data_set_encoder((*query.returned.fields, *fields), syntax, identifier.charset)
        encoded.append(encode([*rows[result.sha256], *row]))
    ignores_keys = bool(query.unmatched or query.unanswered or query.conditions)
    study_uids = [asked.study_instance_uid, *(result.study_instance_uid for result in results)]
    return Answers(iter(encoded), ignores_keys, Action.SEARCH, study_uids)


def _always(archive: Archive, identifier: Identifier, level: Level) -> dict[str, str]:
    """PS3.4 C.4.1.1.3.2."""
    added = {"QueryRetrieveLevel": level.name, "RetrieveAETitle": archive.settings.ae_title}
    if "InstanceAvailability" in identifier.keys:
        added["InstanceAvailability"] = "ONLINE"
    return added
