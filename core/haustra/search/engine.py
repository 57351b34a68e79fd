"""The one search behind the viewer, the API, C-FIND and the command line."""

from dataclasses import replace

import numpy as np

from haustra.archive import Archive
from haustra.arrays import U8
from haustra.catalog.headers import FrameRef, StudyRef
from haustra.catalog.lookup import instances_of_features
from haustra.errors import UnavailableError
from haustra.features.field_of_view import find_field_of_view
from haustra.jobs import feature_versions
from haustra.scan.top_k import Candidates, best
from haustra.search import by_matching, by_topology, combined, query_images, scope
from haustra.search.gallery import Gallery, StaleIndexError
from haustra.search.parameters import Mode, Parameters
from haustra.search.query import Hit, Query, frame_query
from haustra.search.results import Result
from haustra.search.whole_study import study_queries

Subject = FrameRef | StudyRef | U8

RANKINGS = {
    Mode.COMBINED: combined.rank,
    Mode.TOPOLOGY: by_topology.rank,
    Mode.DUPLICATE: by_matching.rank,
    Mode.ZOOM: by_matching.rank,
}
_TRIES = 3


def search(
    archive: Archive, subject: Subject, parameters: Parameters, *, patient: int | None = None
) -> list[Result]:
    """The frames most like a stored frame, a study or an (H, W, 3) RGB picture, best first.

    `patient`, a study's `patient_key`, narrows any scope to that patient's frames.
    """
    for _ in range(_TRIES):
        try:
            return _search(archive, subject, parameters, patient)
        except StaleIndexError:
            continue
    raise UnavailableError("The archive kept changing during the search; try again")


def _search(
    archive: Archive, subject: Subject, parameters: Parameters, patient: int | None
) -> list[Result]:
    queries = _queries(archive, subject, parameters)
    version_id, origin = queries[0].version_id, queries[0].origin
    if origin and isinstance(subject, StudyRef):
        origin = replace(origin, feature_id=None)
    columns = archive.index.columns(version_id)
    with archive.database.read() as connection:
        only = scope.lesion_frames(connection, version_id, parameters)
    candidates = scope.candidates(columns, parameters, origin, only, patient)
    gallery = Gallery(columns, candidates, archive.feature_cache.read)
    found = [(q, hit) for q in queries for hit in RANKINGS[parameters.mode](q, gallery, parameters)]
    if len(queries) > 1:
        found = _merged(found, candidates, parameters.k)
    return _describe(archive, version_id, gallery, found, isinstance(subject, StudyRef))


def _queries(archive: Archive, subject: Subject, parameters: Parameters) -> list[Query]:
    region = parameters.rectangle
    if isinstance(subject, FrameRef):
        return [frame_query(archive, subject, region)]

    with archive.database.read() as connection:
        version_id = feature_versions.serving(connection).id
    if isinstance(subject, StudyRef):
        scope.check_study_scope(parameters)
        columns = archive.index.columns(version_id)
        with archive.database.read() as connection:
            return study_queries(connection, columns, subject.study_id)

    scope.check_upload_scope(parameters)
    if region:
        region.check_inside(subject.shape[1], subject.shape[0])
    part = region.within(find_field_of_view(subject)) if region else None
    return [
        Query(version_id, query_images.measure(archive, version_id, subject, part), None, region)
    ]


def _merged(
    found: list[tuple[Query, Hit]], candidates: Candidates, k: int
) -> list[tuple[Query, Hit]]:
    """The best k hits of several queries, with each frame or each group only once."""
    rows = np.array([hit.row for _, hit in found], np.int32)
    keys = rows if candidates.groups is None else candidates.groups[rows]
    scores = np.array([hit.score for _, hit in found], np.float32)
    return [found[i] for i in best(scores, Candidates(np.ones(len(rows), np.bool_), keys), k)]


def _describe(
    archive: Archive,
    version_id: int,
    gallery: Gallery,
    found: list[tuple[Query, Hit]],
    name_queries: bool,
) -> list[Result]:
    ids = [int(gallery.columns["feature"][hit.row]) for _, hit in found]
    asked = [q.origin.feature_id if q.origin and name_queries else None for q, _ in found]
    wanted = {id_ for id_ in [*ids, *asked] if id_}
    with archive.database.read() as connection:
        frames = instances_of_features(connection, list(wanted))
        if len(frames) < len(wanted) or feature_versions.serving(connection).id != version_id:
            raise StaleIndexError
    results = []
    for (query, hit), id_, query_id in zip(found, ids, asked, strict=True):
        instance, number, date = frames[id_]
        patient = query.origin.patient_key if query.origin else None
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
                query=frames[query_id][0].frame(frames[query_id][1]) if query_id else None,
                **hit.details,
            )
        )
    return results
