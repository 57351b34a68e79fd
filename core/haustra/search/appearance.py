"""The cosine similarity of appearance embeddings, from one byte a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from haustra.arrays import F32
from haustra.features.record import EMBEDDING_LENGTH
from haustra.index.table import Columns

COLUMNS: dict[str, np.dtype[Any]] = {
    "embedding": np.dtype((np.int8, (EMBEDDING_LENGTH,))),
    "embedding_step": np.dtype(np.float32),
}


def columns(embeddings: Sequence[F32]) -> Columns:
    values = np.array(embeddings, np.float32)
    steps = np.maximum(np.abs(values).max(axis=1), 1e-9) / 127
    return {"embedding": np.rint(values / steps[:, None]).astype(np.int8), "embedding_step": steps}


def similarity(query: F32, stored: Columns) -> F32:
    """From −1 to 1, for every row."""
    return _dots(stored["embedding"], stored["embedding_step"], query)


@njit(cache=True, nogil=True, fastmath=True)
def _dots(codes: NDArray[np.int8], steps: F32, query: F32) -> F32:
    dots = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        total = np.float32(0)
        for i in range(EMBEDDING_LENGTH):
            total += np.float32(codes[row, i]) * query[i]
        dots[row] = total * steps[row]
    return dots
