"""Exact search by the shape of the surface: depth lines, five distances, and tolerance of roll."""

from haustra.topology.distance import Distance, distances, similarity
from haustra.topology.nearest import Neighbours, nearest
from haustra.topology.table import COLUMNS, columns

__all__ = [
    "COLUMNS",
    "Distance",
    "Neighbours",
    "columns",
    "distances",
    "nearest",
    "similarity",
]
