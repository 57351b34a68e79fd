"""Appearance embeddings in the index, at one byte a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from haustra.arrays import F32
from haustra.features.record import EMBEDDING_LENGTH
from haustra.index.table import Columns

COLUMNS: dict[str, np.dtype[Any]] = {
    "embedding": np.dtype((np.int8, (EMBEDDING_LENGTH,))),
    "embedding_step": np.dtype(np.float32),
}


def columns(embeddings: Sequence[F32]) -> Columns:
    """Each row times its step has a length of 1, or is all zero."""
    values = np.array(embeddings, np.float32)
    codes = np.rint(values * 127 / np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-9))
    steps = 1 / np.maximum(np.linalg.norm(codes, axis=1), 1)
    return {"embedding": codes.astype(np.int8), "embedding_step": steps}
