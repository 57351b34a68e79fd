"""Appearance embeddings in the index, at one byte a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from haustra.arrays import F32
from haustra.features.record import EMBEDDING_LENGTH
from haustra.index.table import Columns

COLUMNS: dict[str, np.dtype[Any]] = {
    "embedding": np.dtype((np.uint8, (EMBEDDING_LENGTH,))),
    "embedding_length": np.dtype(np.float32),
}


def columns(embeddings: Sequence[F32]) -> Columns:
    """Each embedding stretched to fill a byte around 128, and the length that it then has."""
    values = np.array(embeddings, np.float32)
    codes = np.rint(values * 127 / np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-9))
    lengths = np.maximum(np.linalg.norm(codes, axis=1), 1)
    return {"embedding": (codes + 128).astype(np.uint8), "embedding_length": lengths}
