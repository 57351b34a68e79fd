"""Near-duplicates and close-ups: `shortlist` scans the index, then `compare` matches keypoints.

The index row of a frame comes from its colour and its keypoints, and `shortlist` takes both of the
query's, because colour alone loses small close-ups in a large archive.
"""

from haustra.matching.comparison import Comparison, compare
from haustra.matching.first_stage import COLUMNS, candidate_count, columns, shortlist
from haustra.matching.hellinger import colour_similarity

__all__ = [
    "COLUMNS",
    "Comparison",
    "candidate_count",
    "colour_similarity",
    "columns",
    "compare",
    "shortlist",
]
