"""`topology`: the frames whose depth lines are nearest."""

from haustra import topology
from haustra.search.gallery import Gallery
from haustra.search.parameters import Parameters
from haustra.search.query import Hit, Query


def rank(query: Query, gallery: Gallery, parameters: Parameters) -> list[Hit]:
    found = topology.nearest(
        query.features.shape,
        gallery.columns,
        gallery.candidates,
        parameters.k,
        parameters.distance,
        parameters.roll,
    )
    scores = topology.similarity(found.distances, parameters.distance)
    angles = [None] * len(scores) if found.angles is None else found.angles.tolist()
    return [
        Hit(row, score, {"distance": distance, "angle": angle})
        for row, score, distance, angle in zip(
            found.rows.tolist(), scores.tolist(), found.distances.tolist(), angles, strict=True
        )
    ]
