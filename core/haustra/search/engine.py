"""The one search behind the viewer, the API, C-FIND and the command line."""

from haustra import uploads, versions
from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog import instances_of_features
from haustra.errors import UnavailableError
from haustra.records import FrameRef
from haustra.search import by_matching, by_topology, combined, scope
from haustra.search.gallery import Gallery, StaleIndexError
from haustra.search.parameters import Mode, Parameters
from haustra.search.query import Hit, Query, stored_query
from haustra.search.results import Result

RANKINGS = {
    Mode.COMBINED: combined.rank,
    Mode.TOPOLOGY: by_topology.rank,
    Mode.DUPLICATE: by_matching.rank,
    Mode.ZOOM: by_matching.rank,
}
_TRIES = 3


def search(archive: Archive, subject: FrameRef | U8, parameters: Parameters) -> list[Result]:
    """The frames most like a stored frame or an (H, W, 3) RGB picture, best first."""
    for _ in range(_TRIES):
        query = _query(archive, subject, parameters)
        columns = archive.index.columns(query.version_id)
        gallery = Gallery(
            columns, scope.candidates(columns, parameters, query.origin), archive.blobs.read
        )
        try:
            hits = RANKINGS[parameters.mode](query.features, gallery, parameters)
            return _describe(archive, query, gallery, hits)
        except StaleIndexError:
            continue
    raise UnavailableError("The archive kept changing during the search; try again")


def _query(archive: Archive, subject: FrameRef | U8, parameters: Parameters) -> Query:
    with archive.database.read() as connection:
        if isinstance(subject, FrameRef):
            return stored_query(connection, subject)
        version_id = versions.serving(connection).id
    scope.check_upload_scope(parameters)
    return Query(version_id, uploads.measure(archive, version_id, subject), None)


def _describe(archive: Archive, query: Query, gallery: Gallery, hits: list[Hit]) -> list[Result]:
    ids = [int(gallery.columns["feature"][hit.row]) for hit in hits]
    with archive.database.read() as connection:
        frames = instances_of_features(connection, ids)
        if len(frames) < len(ids) or versions.serving(connection).id != query.version_id:
            raise StaleIndexError
    patient = query.origin.patient_id if query.origin else None
    results = []
    for hit, id_ in zip(hits, ids, strict=True):
        instance, number, date = frames[id_]
        results.append(
            Result(
                sop_instance_uid=instance.sop_instance_uid,
                frame_number=number,
                sha256=instance.sha256,
                series_instance_uid=instance.series_instance_uid,
                study_instance_uid=instance.study_instance_uid,
                study_date=date,
                same_patient=int(gallery.columns["patient"][hit.row]) == patient,
                score=hit.score,
                **hit.details,
            )
        )
    return results
