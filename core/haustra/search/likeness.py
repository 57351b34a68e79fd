"""How alike two frames look, by appearance, colour and topology, from the index alone."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra import topology
from haustra.arrays import F32, I64, U8, Bools
from haustra.features.record import EMBEDDING_LENGTH, Features
from haustra.index import appearance
from haustra.index.table import Columns
from haustra.matching import hellinger
from haustra.scan.simd import gap
from haustra.topology.kernels import COARSE

SIGNALS = "appearance", "colour", "topology"

WEIGHTS = np.array([0.5, 0.35, 0.15], np.float32)
_NAMES = (*appearance.COLUMNS, hellinger.COLUMN, "lines_coarse", "disc")
_COLOURS = hellinger.DTYPE.itemsize
_UNRELATED_GREYS = 40
"""The mean difference in depth at which two shapes have a similarity of one quarter."""
_NOISE = 0.015
_PRIOR_FRAMES = 30
"""Whitening leaves alone what varies by less than this noise, and trusts few frames little."""

_Scanned = tuple[U8, F32, U8, U8]


@dataclass(frozen=True, eq=False)
class Looks:
    """Some frames' rows of the index."""

    columns: Columns

    @classmethod
    def at(cls, columns: Columns, rows: I64) -> "Looks":
        return cls({name: columns[name][rows] for name in _NAMES})

    @classmethod
    def of(cls, features: Features) -> "Looks":
        rows = {
            **appearance.columns([features.embedding]),
            **topology.columns([features.shape]),
            hellinger.COLUMN: hellinger.row(features.colour)[None],
        }
        return cls({name: rows[name] for name in _NAMES})

    def __add__(self, other: "Looks") -> "Looks":
        return Looks({n: np.concatenate([self.columns[n], other.columns[n]]) for n in _NAMES})

    @property
    def embeddings(self) -> F32:
        """(n, 384) of unit length, or all zero."""
        return _unit(self.columns["embedding"])

    @property
    def colours(self) -> F32:
        """(n, 192) square-rooted histograms of unit length."""
        return _unit(self.columns[hellinger.COLUMN])


def scan(query: Looks, columns: Columns, allowed: Bools, weights: F32 = WEIGHTS) -> F32:
    """(rows,) from 0 to 1, the likeness of each allowed row to one frame. Other rows get 0."""
    present = np.array([query.embeddings.any(), True, True])
    ours, theirs = (_scanned(source) for source in (query.columns, columns))
    return _scan(ours, theirs, allowed, weights * present / WEIGHTS[present].sum())


def shares(query: Looks, others: Looks) -> F32:
    """(n, 3) what each of `SIGNALS` gives to `scan`'s likeness."""
    every = np.ones(len(others.columns["disc"]), np.bool_)
    return np.column_stack([scan(query, others.columns, every, w) for w in np.diag(WEIGHTS)])


def among(looks: Looks) -> F32:
    """(n, n) likeness, 1 for equal frames, with what all of these frames share turned down."""
    embeddings, discs = looks.embeddings, looks.columns["disc"]
    parts = [(0.6, _whitened(looks.colours)), (0.8, _shapes(discs.reshape(len(discs), -1)))]
    if embeddings.any():
        parts.append((1.0, _whitened(embeddings)))
    return np.asarray(np.average([p for _, p in parts], 0, [w for w, _ in parts]), np.float32)


def _whitened(vectors: F32) -> NDArray[np.float64]:
    """Cosines after whitening by the vectors' own second moments, shrunk towards none."""
    ridge = np.eye(len(vectors)) * _NOISE * (len(vectors) + _PRIOR_FRAMES)
    gram = vectors @ vectors.T
    products = np.linalg.solve(gram + ridge, gram)
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-12))
    return np.asarray(products / np.outer(lengths, lengths))


def _unit(codes: U8) -> F32:
    vectors = codes.astype(np.float32) - 128
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1))


def _scanned(columns: Columns) -> _Scanned:
    """Read-only, as the index's own columns are, so that the scan is compiled once."""
    embeddings, lengths, colours, lines = views = [columns[name].view() for name in _NAMES[:4]]
    for view in views:
        view.flags.writeable = False
    return embeddings, lengths, colours, lines


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _scan(ours: _Scanned, theirs: _Scanned, allowed: Bools, weights: F32) -> F32:
    embedding, length, colour, line = ours
    embeddings, lengths, colours, lines = theirs
    scores = np.zeros(len(allowed), np.float32)
    for row in range(len(allowed)):
        if not allowed[row]:
            continue
        # Squared gaps between bytes are quicker than dot products, and give the same cosines.
        apart = tint = 0
        for start in range(0, EMBEDDING_LENGTH, 64):
            apart += gap(embedding, start, embeddings, row * EMBEDDING_LENGTH + start, 64, 2, 0)
        for start in range(0, _COLOURS, 64):
            tint += gap(colour, start, colours, row * _COLOURS + start, 64, 2, 0)
        cosine = (length[0] ** 2 + lengths[row] ** 2 - apart) / (2 * length[0] * lengths[row])
        greys = gap(line, 0, lines, row * COARSE, COARSE, 1, 0) / COARSE
        scores[row] = (
            weights[0] * min(max(cosine, 0), 1)
            + weights[1] * max(1 - tint * (0.5 / 127**2), 0)
            + weights[2] * shape_likeness(greys)
        )
    return scores


@njit(cache=True, nogil=True)
def _shapes(discs: U8) -> F32:
    count, width = discs.shape
    similar = np.empty((count, count), np.float32)
    for i in range(count):
        for j in range(i + 1):
            total = 0
            for start in range(0, width, 32):
                total += gap(discs, i * width + start, discs, j * width + start, 32, 1, 0)
            similar[i, j] = similar[j, i] = shape_likeness(total / width)
    return similar


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def shape_likeness(greys: float) -> float:
    return (_UNRELATED_GREYS / (_UNRELATED_GREYS + greys)) ** 2
