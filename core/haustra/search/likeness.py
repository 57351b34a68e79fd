import numpy as np

from haustra.arrays import F32, I64
from haustra.index.table import Columns


def vectors(columns: Columns, rows: I64) -> F32:
    colour = (columns["hellinger"][rows].astype(np.float32) - 128) / 127
    return np.hstack([columns["embedding"][rows] * columns["embedding_step"][rows, None], colour])
