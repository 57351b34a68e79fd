"""`combined`: appearance, colour and topology together."""

import numpy as np

from haustra import matching, topology
from haustra.index.candidates import Candidates, best
from haustra.search import appearance
from haustra.search.gallery import Gallery
from haustra.search.parameters import Parameters
from haustra.search.query import Hit, Query
from haustra.search.results import Grade

WEIGHTS = {"appearance": 0.5, "colour": 0.4, "topology": 0.1}
_SHORTLIST = 300


def rank(query: Query, gallery: Gallery, parameters: Parameters) -> list[Hit]:
    signals = {"colour": matching.colour_similarity(query.features.colour, gallery.columns)}
    if query.features.embedding.any():
        signals["appearance"] = appearance.similarity(
            query.features.embedding, gallery.columns
        ).clip(0, 1)
    scanned = np.sum([WEIGHTS[name] * values for name, values in signals.items()], axis=0)
    rows = best(scanned, gallery.candidates, max(_SHORTLIST, parameters.k))

    signals = {name: values[rows] for name, values in signals.items()}
    mae = topology.Distance.MAE
    distances = topology.distances(query.features.shape.lines, gallery.columns["lines"][rows], mae)
    signals["topology"] = topology.similarity(distances, mae)
    total = sum(WEIGHTS[name] for name in signals)
    shares = {name: WEIGHTS[name] / total * values for name, values in signals.items()}
    scores = np.sum(list(shares.values()), axis=0)
    return [
        Hit(
            int(rows[i]),
            float(scores[i]),
            {
                "grade": Grade.STRONG
                if scores[i] > 0.85
                else Grade.POSSIBLE
                if scores[i] > 0.75
                else Grade.WEAK,
                "signals": {n: float(s[i]) for n, s in shares.items()},
            },
        )
        for i in best(scores, Candidates(np.ones(len(rows), np.bool_)), parameters.k)
    ]
