"""An append-only table of NumPy columns, one memory-mapped file each.

Any number of processes read it; one at a time writes. `state.json` is replaced last and says how
many rows count, so a writer that is killed leaves the table as it was.
"""

import json
import math
import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haustra.arrays import I64
from haustra.file_store import written_atomically

Columns = Mapping[str, NDArray[Any]]

_FIRST_CAPACITY = 1024


@dataclass(frozen=True)
class TableState:
    layout: str
    generation: str
    """The sub-folder with the columns. A rebuilt table has a new one."""
    rows: int = 0
    capacity: int = _FIRST_CAPACITY
    """Files are sparse and grow by doubling, so that readers seldom need to map them again."""
    position: int = 0
    """How far into the change log the rows reach."""


class Table:
    def __init__(self, folder: Path, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        self._folder = folder
        self._dtypes = dtypes
        self._layout = str(sorted(dtypes.items()))
        self._mapped: tuple[tuple[str, int], Columns] | None = None

    def state(self) -> TableState | None:
        """None if there is no usable table: it is missing, damaged or of another layout."""
        try:
            state = TableState(**json.loads((self._folder / "state.json").read_bytes()))
            if state.layout != self._layout:
                return None
            self.columns(state)
        except (OSError, ValueError, TypeError):
            return None
        return state

    def columns(self, state: TableState) -> Columns:
        """Read-only views of the rows that count."""
        key, mapped = (state.generation, state.capacity), self._mapped
        if mapped is None or mapped[0] != key:
            maps = {
                name: np.asarray(np.memmap(self._file(state, name), dtype, "r", shape=key[1]))
                for name, dtype in self._dtypes.items()
            }
            mapped = self._mapped = key, maps
        return {name: column[: state.rows] for name, column in mapped[1].items()}

    def create(self) -> TableState:
        """Start again with no rows."""
        shutil.rmtree(self._folder, ignore_errors=True)
        state = TableState(self._layout, secrets.token_hex(8))
        (self._folder / state.generation).mkdir(parents=True)
        return self._reserve(state)

    def erase(self, state: TableState, rows: I64) -> None:
        """Overwrite rows with zeros."""
        for name, dtype in self._dtypes.items():
            for row in rows.tolist():
                self._write(state, name, row, bytes(dtype.itemsize))

    def append(self, state: TableState, new: Columns) -> TableState:
        """Write rows after the last. They count once the state is committed."""
        rows = state.rows + len(next(iter(new.values())))
        if rows > state.capacity:
            state = self._reserve(replace(state, capacity=1 << math.ceil(math.log2(rows))))
        for name, dtype in self._dtypes.items():
            self._write(state, name, state.rows, np.asarray(new[name], dtype.base).tobytes())
        return replace(state, rows=rows)

    def commit(self, state: TableState) -> None:
        # The rows must reach the disk before a state that counts them can.
        for name in self._dtypes:
            with self._file(state, name).open("r+b") as file:
                os.fsync(file.fileno())
        with written_atomically(self._folder / "state.json") as partial:
            partial.write_text(json.dumps(vars(state)))

    def _reserve(self, state: TableState) -> TableState:
        for name, dtype in self._dtypes.items():
            with self._file(state, name).open("ab") as file:
                file.truncate(state.capacity * dtype.itemsize)
        return state

    def _write(self, state: TableState, name: str, row: int, data: bytes) -> None:
        # Not through the map, where a full disk would be a SIGBUS.
        with self._file(state, name).open("r+b") as file:
            file.seek(row * self._dtypes[name].itemsize)
            file.write(data)

    def _file(self, state: TableState, name: str) -> Path:
        return self._folder / state.generation / name
